//! opdock as `libtvm_ffi_static.a`.

opdock::link_symbols!();
#[cfg(feature = "cxx")]
opdock::runtime::export_cxx!();

/// A C linker takes from an archive only what is referred to, and nothing else refers to this.
#[cfg(feature = "cxx")]
#[used]
static KEPT: &fn() -> opdock::Result<()> = &opdock::REFLECT;
