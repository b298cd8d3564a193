//! Linux and glibc.

mod copy;
mod dependencies;
mod image;
#[cfg(feature = "torch")]
pub(super) mod offers;
mod opening;
mod original;
mod pages;
mod room;
mod shim;
mod statics;
mod stub;
mod surroundings;
mod unnamed;

pub(crate) use super::unix::{
    HAS_LAZY_BINDING, around_fork, change_time, file_identity, open_file, write_to_stderr,
};
pub(crate) use copy::{can_copy, must_copy};
pub(crate) use dependencies::{
    SEARCH_ADVICE, find_dependency, find_own_dependency, host_provides, inherited_folders,
    loaded_provides,
};
pub(crate) use image::{Image, loaded_as};
pub(crate) use pages::{Mapping, bytes_in_segment_from, find_image, name_of};
pub(crate) use room::check_room;
pub(crate) use shim::provide_abi;
pub(crate) use statics::borrowed_symbols;
pub(crate) use surroundings::reset_floating_point;
pub(crate) use unnamed::unnamed_file;
