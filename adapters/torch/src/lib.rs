//! Ops as native kernels of PyTorch, through its stable C ABI. Python's `opdock.torch` uses this,
//! and adds gradients, tracing and transforms.

mod abi;
mod call;
mod place;
mod signature;
mod slots;
mod stack;
mod tensor;

pub use abi::connect;
pub use signature::Signature;
pub use slots::{Owner, check_room, implement};
