//! The caller's side of PyTorch's stable C ABI. The adapter uses it on the real PyTorch, and the host
//! of extensions on that or on its stand-in. It may change in any release.

mod functions;
mod stack;
mod tensor;

pub use functions::{DTYPES, Functions, Handle, Kernel, Torch, VERSION, c_text};
pub use tensor::{Elements, TorchTensor};
