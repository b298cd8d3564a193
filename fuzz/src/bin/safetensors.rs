#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    opdock_fuzz::safetensors(data);
});
