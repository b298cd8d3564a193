//! macOS and `dyld`.

mod dependencies;
mod image;

pub(crate) use super::unix::{
    HAS_LAZY_BINDING, around_fork, file_identity, open_file, write_to_stderr,
};
pub(crate) use dependencies::{
    SEARCH_ADVICE, find_dependency, host_provides, inherited_folders, preload_dependencies,
    provide_abi,
};
pub(crate) use image::{Image, PrivateCopy, bytes_in_segment_from, loads_in_place};
