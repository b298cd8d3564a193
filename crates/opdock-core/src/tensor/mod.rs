//! Tensors: owned, borrowed, and exchanged through DLPack.

#[cfg(feature = "ndarray")]
mod arrays;
mod axes;
mod changes;
mod copy;
mod dlpack;
mod elements;
mod layout;
mod overlap;
mod owned;
mod params;
mod parts;
mod rows;
mod sums;
mod validity;
mod view;

pub use layout::TensorRef;
pub use overlap::find_overlap;
pub use owned::Tensor;
pub use view::{TensorView, TensorViewMut, Untyped};
