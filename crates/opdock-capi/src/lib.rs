//! opdock as `libtvm_ffi.so`.
//!
//! The `TVMBackend*` functions are not exported, as they would take the place of those in TVM's
//! own runtime library. Kernels get them through their context slots.

opdock::serve_c!();
opdock::runtime::export_cxx!();

// A call is measurably slower when this function's few instructions straddle two cache lines.
// Rust cannot align a function, but it puts each in a section of this name.
#[cfg(target_os = "linux")]
std::arch::global_asm!(
    r#".pushsection .text.TVMFFIFunctionCall,"ax",%progbits"#,
    ".balign 64",
    ".popsection"
);
