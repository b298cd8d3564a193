//! Tensors: owned, borrowed, and exchanged through DLPack.

#[cfg(feature = "ndarray")]
mod arrays;
mod dlpack;
mod elements;
mod layout;
mod owned;
mod validity;
mod view;

pub use layout::TensorRef;
pub use owned::Tensor;
pub use view::{TensorView, TensorViewMut, Untyped};
