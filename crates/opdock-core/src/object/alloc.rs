//! Allocates objects: a prefix, the ABI's header, a Rust body, and optionally a tail of bytes.
//!
//! The prefix holds the allocation's size and then a zero word, which is where one release of the
//! C++ headers looks for an allocator's callback, and where a module keeps its C++ vtable.

use super::{Object, SOLE_OWNER, recycle};
use crate::error::no_memory::or_panic;
use crate::error::raised::contain;
use crate::{Error, Result};
use opdock_abi::*;
use std::alloc::Layout;
use std::ptr::NonNull;

#[repr(C)]
struct Whole<T> {
    header: TVMFFIObject,
    body: T,
}

impl<T> Whole<T> {
    const ALIGN: usize = if align_of::<Self>() > 16 { align_of::<Self>() } else { 16 };
    const PREFIX: usize = Self::ALIGN;
}

/// The offset of a body of type `T` from its header.
pub(crate) const fn body_offset<T>() -> usize {
    std::mem::offset_of!(Whole<T>, body)
}

/// Where the body of the object at `handle` is, if it is a `T`.
#[inline]
pub fn body<T>(handle: TVMFFIObjectHandle) -> *mut T {
    handle.wrapping_byte_add(body_offset::<T>()).cast()
}

/// The address of the word just before the header.
pub fn prefix_word(handle: TVMFFIObjectHandle) -> *mut *const c_void {
    handle.cast::<*const c_void>().wrapping_sub(1)
}

/// Allocates an object with this body. Panics if memory runs out.
///
/// # Safety
/// `T` starts with the layout that everyone expects of `type_index`, and any thread may use it.
#[inline]
pub unsafe fn new_object<T: 'static>(type_index: i32, body: T) -> Object {
    or_panic(try_new_object_with_tail(type_index, 0, |_| body))
}

/// Like [`new_object`], with `tail` more bytes. `init` gets their address, aligned to 8.
#[inline]
pub(crate) fn try_new_object_with_tail<T: 'static>(
    type_index: i32,
    tail: usize,
    init: impl FnOnce(*mut u8) -> T,
) -> Result<Object> {
    let size = tail.saturating_add(Whole::<T>::PREFIX + size_of::<Whole<T>>() + recycle::STEP - 1)
        & !(recycle::STEP - 1);
    let layout = Layout::from_size_align(size, Whole::<T>::ALIGN).ok();
    // SAFETY: the size is a multiple of the step, and includes the header.
    let block = layout.and_then(|layout| unsafe { recycle::allocate(layout) });
    let block = block.ok_or_else(|| no_room(size))?;
    let header = TVMFFIObject {
        combined_ref_count: SOLE_OWNER,
        type_index,
        __padding: 0,
        deleter: Some(delete::<T>),
    };
    // SAFETY: every write is inside the block, and aligned.
    unsafe {
        let whole = block.add(Whole::<T>::PREFIX).cast::<Whole<T>>();
        whole.cast::<[usize; 2]>().sub(1).write([size, 0]);
        whole.write(Whole { header, body: init(whole.add(1).as_ptr().cast()) });
        Ok(Object(whole.cast()))
    }
}

#[cold]
#[inline(never)]
pub(crate) fn no_room(bytes: usize) -> Error {
    Error::out_of_memory(format_args!("a value of {bytes} bytes"))
}

unsafe extern "C" fn delete<T>(header: *mut c_void, flags: c_int) {
    if flags & kTVMFFIObjectDeleterFlagBitMaskStrong != 0 {
        // SAFETY: the body is a `T`, and this phase runs once.
        contain(|| unsafe { body::<T>(header.cast()).drop_in_place() });
    }
    if flags & kTVMFFIObjectDeleterFlagBitMaskWeak != 0 {
        // SAFETY: this is the layout of the allocation, and this phase runs once, last.
        unsafe {
            let size = header.cast::<usize>().sub(2).read();
            let layout = Layout::from_size_align_unchecked(size, Whole::<T>::ALIGN);
            recycle::free(NonNull::new_unchecked(header).cast().sub(Whole::<T>::PREFIX), layout);
        }
    }
}
