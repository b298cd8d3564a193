#![no_main]
#![allow(dead_code, reason = "the parser is private to its crate, so its file is built in here")]

#[path = "../../../crates/opdock-cli/src/tensor_files/npy_header.rs"]
mod npy_header;

use npy_header::Header;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(header) = Header::read(data) else { return };
    let plain = Header { descriptor: "<f4".into(), ..header };
    if let Ok(written) = plain.to_bytes() {
        let again = Header::read(&*written).unwrap();
        assert_eq!((again.is_fortran, again.shape), (plain.is_fortran, plain.shape));
    }
});
