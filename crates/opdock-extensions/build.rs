//! Compiles the little that only C++ can do.

fn main() {
    println!("cargo::rerun-if-changed=src/cxx.cc");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        let mut build = cc::Build::new();
        build.cpp(true).std("c++17").flag("-fvisibility=hidden");
        build.file("src/cxx.cc").compile("opdock_extensions");
    }
}
