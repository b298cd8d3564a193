//! opdock as `libtvm_ffi_static.a`.

opdock::link_symbols!();
