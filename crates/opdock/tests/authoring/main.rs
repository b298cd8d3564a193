//! What plugin authors write: exports, object types, custom kinds and linked-in code.

mod exports;
mod system_lib;
