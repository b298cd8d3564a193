//! Maps a file in blocks, which its tensors share.
//!
//! A mapping for each tensor would use up the process's mappings, and one for the whole file its
//! address space. This way there are at most two for each block, and only where tensors are in use.

use crate::header::Location;
use memmap2::{Mmap, MmapOptions};
use opdock_core::internal::lock;
use opdock_core::{Device, Result, Tensor};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

const BLOCK_BYTES: u64 = 128 << 20;

/// The mappings of one file, by the bytes that each covers. Its tensors keep them alive.
#[derive(Default)]
pub(crate) struct Mappings(Mutex<HashMap<Range<u64>, Weak<Mmap>>>);

impl Mappings {
    /// A read-only tensor over `place`, which is not empty and lies within the file.
    pub(crate) fn tensor(&self, file: &File, file_size: u64, place: &Location) -> Result<Tensor> {
        let Location { dtype, shape, bytes } = place;
        let block_start = bytes.start - bytes.start % BLOCK_BYTES;
        let block = block_start..file_size.min(block_start + BLOCK_BYTES);
        // A tensor is mapped alone if it leaves its block, or there is no room for the block.
        let shared = (bytes.end <= block.end).then(|| self.map(file, block).ok()).flatten();
        let (mapping, skipped) = match shared {
            Some(mapping) => (mapping, bytes.start - block_start),
            None => (self.map(file, bytes.clone())?, 0),
        };
        let elements = &mapping[skipped as usize..][..(bytes.end - bytes.start) as usize];
        debug_assert_eq!(dtype.bytes_for(shape.iter().product()), Some(elements.len()));
        let data = elements.as_ptr().cast_mut().cast();
        // SAFETY: a `Location` has exactly the bytes of its shape, and the tensor owns the mapping.
        // Other tensors may read them too, but each is made read-only before anyone has it.
        unsafe { Tensor::from_raw_parts(data, shape, None, *dtype, Device::CPU, mapping) }
            .map(Tensor::into_read_only)
    }

    fn map(&self, file: &File, bytes: Range<u64>) -> io::Result<Arc<Mmap>> {
        let mut known = lock(&self.0);
        if let Some(mapping) = known.get(&bytes).and_then(Weak::upgrade) {
            return Ok(mapping);
        }
        let len = (bytes.end - bytes.start).try_into().map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the file is not changed in place while it is mapped. Nothing can enforce that, so
        // `Reader::get` and the manual's promise of safety state it as a condition.
        let mapping =
            Arc::new(unsafe { MmapOptions::new().offset(bytes.start).len(len).map(file) }?);
        known.insert(bytes, Arc::downgrade(&mapping));
        Ok(mapping)
    }
}
