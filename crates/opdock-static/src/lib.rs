//! opdock as `libtvm_ffi_static.a`.

opdock::link_symbols!();
#[cfg(feature = "cxx")]
opdock::runtime::export_cxx!();

/// Makes a C linker keep `REFLECT`, as it takes from an archive only what is referred to.
#[cfg(feature = "cxx")]
#[used]
static KEPT: &fn() -> opdock::Result<()> = &opdock::REFLECT;
