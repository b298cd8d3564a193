//! Object graphs as JSON values.
//!
//! The format is the reference's: `{"root_index": n, "nodes": [{"type": key, "data": ..}, ..]}`.
//! A node refers to others by their positions, and holds a number or a dtype itself where the
//! field's declared type says what that is.

mod read;
mod write;

pub use read::from_json_graph;
pub use write::to_json_graph;

use opdock_core::abi::*;
use opdock_core::types::Field;

/// The field's type, if its values are written in place.
#[allow(non_upper_case_globals, reason = "C names")]
fn inline_type(field: Field) -> Option<i32> {
    let declared = field.as_raw().field_static_type_index;
    matches!(declared, kTVMFFINone | kTVMFFIBool | kTVMFFIInt | kTVMFFIFloat | kTVMFFIDataType)
        .then_some(declared)
}
