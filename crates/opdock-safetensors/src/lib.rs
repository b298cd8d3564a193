//! Tensors from safetensors files, sharded ones too. A host has this as `opdock::safetensors`.
//!
//! ```no_run
//! let weights = opdock_safetensors::Reader::open("models/small")?;
//! let table = weights.get("model.embed_tokens.weight")?;
//! println!("{} of shape {:?}", table.dtype(), table.shape());
//! # Ok::<(), opdock_core::Error>(())
//! ```

mod file;
mod folder;
mod header;
mod index;
mod mapping;
mod reader;
mod shard;
mod write;

pub use reader::Reader;

/// What the command and the checker use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::file::open_regular;
    pub use crate::header::no_such_tensor;
    pub use crate::write::{Original, check_holds, encode, encode_with_metadata};
}
