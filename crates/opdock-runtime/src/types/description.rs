//! A type's fields, methods and metadata.

use super::kept::{Kept, Published};
use opdock_abi::*;
use opdock_core::{Result, ensure};
use std::sync::atomic::{AtomicPtr, Ordering};

/// The only writer of one `TVMFFITypeInfo`.
pub(crate) struct Description {
    info: *mut TVMFFITypeInfo,
    fields: Published<TVMFFIFieldInfo>,
    methods: Published<TVMFFIMethodInfo>,
    metadata: Option<&'static TVMFFITypeMetadata>,
}

impl Description {
    /// An empty description of the type that `identity` names.
    pub(super) fn new(identity: TVMFFITypeInfo, kept: &mut Kept) -> Self {
        let info = kept.slice(vec![TVMFFITypeInfo {
            num_fields: 0,
            num_methods: 0,
            metadata: std::ptr::null(),
            ..identity
        }]);
        // SAFETY: the record lives for ever, is empty, and is written only through the result.
        let (fields, methods) = unsafe {
            (
                Published::new(&raw mut (*info).fields, &raw mut (*info).num_fields),
                Published::new(&raw mut (*info).methods, &raw mut (*info).num_methods),
            )
        };
        Self { info, fields, methods, metadata: None }
    }

    pub(super) fn info(&self) -> *const TVMFFITypeInfo {
        self.info
    }

    /// An empty description of the same type.
    pub(super) fn blank(&self, kept: &mut Kept) -> Self {
        // SAFETY: only `self` writes the record.
        Self::new(unsafe { *self.info }, kept)
    }

    fn publish_metadata(&mut self, metadata: Option<&'static TVMFFITypeMetadata>) {
        self.metadata = metadata;
        let pointer = metadata.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut();
        // SAFETY: only `self` writes the record, and readers load this word whole.
        unsafe {
            AtomicPtr::from_ptr((&raw mut (*self.info).metadata).cast())
                .store(pointer, Ordering::Release)
        }
    }

    pub(super) fn add(&mut self, part: Part, key: &str, kept: &mut Kept) -> Result<()> {
        match part {
            Part::Field(field) => self.fields.push(field, kept),
            Part::Method(method) => self.methods.push(method, kept),
            Part::Metadata(metadata) => {
                let is_first = self.metadata.is_none();
                ensure!(is_first, RuntimeError, "the type `{key}` is already registered");
                self.publish_metadata(Some(metadata));
            }
        }
        Ok(())
    }

    /// The size of the type's objects, if that has been given.
    pub(super) fn size(&self) -> Option<i32> {
        self.metadata.map(|metadata| metadata.total_size)
    }

    /// Takes on the contents of `other`, or of nothing.
    pub(super) fn replace(&mut self, other: Option<&Self>, kept: &mut Kept) {
        self.fields.replace(other.map_or(&[], |other| other.fields.items()), kept);
        self.methods.replace(other.map_or(&[], |other| other.methods.items()), kept);
        self.publish_metadata(other.and_then(|other| other.metadata));
    }

    /// Whether code built for one can use objects of the other, as far as reflection shows.
    pub(super) fn has_layout_of(&self, other: &Self) -> bool {
        // SAFETY: the texts of a registered field are kept for ever.
        let layout = |field: &TVMFFIFieldInfo| unsafe {
            (field.name.as_slice(), field.metadata.as_slice(), field.offset, field.size)
        };
        self.size() == other.size()
            && self.fields.items().iter().map(layout).eq(other.fields.items().iter().map(layout))
    }
}

/// One addition to a description. What it points to is kept for ever.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Field(TVMFFIFieldInfo),
    Method(TVMFFIMethodInfo),
    Metadata(&'static TVMFFITypeMetadata),
}

// SAFETY: it points only to memory that is never freed or changed.
unsafe impl Send for Part {}
// SAFETY: that memory may be read from any thread.
unsafe impl Sync for Part {}
