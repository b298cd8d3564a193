//! Compiles the C++ side of the `cxx` feature.

fn main() {
    println!("cargo::rerun-if-changed=src/cxx/bridge.cc");
    #[cfg(feature = "cxx")]
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flag("-fvisibility=hidden")
        .file("src/cxx/bridge.cc")
        .compile("opdock_cxx");
}
