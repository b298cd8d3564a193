//! Gives the library the name that plugins ask for, and keeps it from being unloaded.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtvm_ffi.so,-z,nodelete");
    }
}
