#![no_main]

use opdock::backends::payload::Payload;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(payload) = Payload::parse(data) {
        assert_eq!(Payload::parse(&payload.to_bytes()).unwrap(), payload);
    }
});
