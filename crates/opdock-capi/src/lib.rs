//! opdock as `libtvm_ffi.so`.
//!
//! The `TVMBackend*` functions are not exported, as they would take the place of those in TVM's
//! own runtime library. Kernels get them through their context slots.

opdock::runtime::export_abi!();
opdock::runtime::export_cxx!();
