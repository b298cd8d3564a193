//! macOS and `dyld`.

mod dependencies;
mod image;

pub(crate) use super::plain::{
    Mapping, borrowed_symbols, can_copy, check_room, find_own_dependency, loaded_as,
    loaded_provides, must_copy, unnamed_file,
};
pub(crate) use super::unix::{
    HAS_LAZY_BINDING, around_fork, change_time, file_identity, open_file, write_to_stderr,
};
pub(crate) use dependencies::{
    SEARCH_ADVICE, find_dependency, host_provides, inherited_folders, provide_abi,
};
pub(crate) use image::{Image, bytes_in_segment_from};
pub(super) use image::{loads_in_place, preload};
