//! Linux and glibc.

mod copy;
mod dependencies;
mod image;
mod pages;
mod shim;
mod stub;
mod unnamed;

pub(crate) use super::unix::{
    HAS_LAZY_BINDING, around_fork, file_identity, open_file, write_to_stderr,
};
pub(crate) use copy::PrivateCopy;
pub(crate) use dependencies::{
    SEARCH_ADVICE, find_dependency, host_provides, inherited_folders, preload_dependencies,
};
pub(crate) use image::{Image, loads_in_place};
pub(crate) use pages::bytes_in_segment_from;
pub(crate) use shim::provide_abi;
