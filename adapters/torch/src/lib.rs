//! Ops as native kernels of PyTorch, through its stable C ABI. Python's `opdock.torch` uses this,
//! and adds gradients, tracing and transforms.

mod call;
mod connection;
mod place;
mod signature;
mod slots;
mod stack;

pub use connection::connect;
pub use signature::TorchSchema;
pub use slots::{Owner, check_room, implement};
