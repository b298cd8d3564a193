#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = opdock::LibraryFile::FUZZ_PE(&opdock_fuzz::file_with(data));
});
