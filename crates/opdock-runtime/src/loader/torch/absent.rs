//! Without the feature `torch`, an extension of PyTorch is a library like any other.

use super::PyTorchNeeds;
use crate::os::{Dependency, LibraryFile, Place};
use opdock_core::{Error, ModuleKind, Result};
use std::ffi::c_void;
use std::path::PathBuf;

pub(super) const ADVICE: &str = "to run it without PyTorch, turn on opdock's feature `torch`";

pub(super) enum Extension {}

impl Extension {
    pub(super) fn functions(&self) -> &dyn ModuleKind {
        match *self {}
    }

    pub(super) fn manifest(&self) -> Option<String> {
        match *self {}
    }
}

#[derive(Default)]
pub(super) struct Hosting {
    pub(super) libraries: [PathBuf; 0],
}

impl Hosting {
    pub(super) fn prepare(_: &LibraryFile, _: &[Dependency]) -> Result<Self> {
        Ok(Self::default())
    }

    pub(super) fn redirects(&self) -> [(&str, *mut c_void); 0] {
        []
    }

    pub(super) fn record<T>(&self, load: impl FnOnce() -> T) -> (T, Option<Extension>) {
        (load(), None)
    }
}

/// Does nothing: without the stand-in for PyTorch, there are no new tensors to fill.
pub fn set_filler(_: u8) {}

pub(super) fn is_extension(_: &LibraryFile) -> bool {
    false
}

pub(super) fn must_copy(_: &LibraryFile) -> bool {
    false
}

pub(super) fn refusal(_: &LibraryFile) -> Option<Error> {
    None
}

pub(super) fn place_of(_: &str, _: &LibraryFile, _: &Place) -> Option<Place> {
    None
}

pub(super) fn may_lack(_: &str) -> bool {
    false
}

pub(super) fn needs(_: &LibraryFile) -> Result<Option<PyTorchNeeds>> {
    Ok(None)
}
