//! opdock as `libtvm_ffi_static.a`.

opdock::link_symbols!();
#[cfg(feature = "cxx")]
opdock::runtime::export_cxx!();
