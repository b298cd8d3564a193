//! The reference-counted tensor.

use super::layout::{TensorRef, check_len, describe, row_major_reversed};
use super::parts::Part;
use crate::error::no_memory::or_panic;
use crate::object::alloc::{body, try_new_object_with_tail};
use crate::object::nested::Nested;
use crate::object::object_wrapper;
use crate::{DType, Device, Element, Object, Result, TensorView, TensorViewMut};
use opdock_abi::*;
use std::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use std::fmt;
use std::sync::atomic::Ordering;

/// The alignment in bytes that TVM's kernels assume of their tensors.
const ALIGNMENT: usize = 64;

// Marks in the object's header. The low ones are DLPack's flags.
pub(super) const READ_ONLY: u32 = DLPACK_FLAG_BITMASK_READ_ONLY as u32;
/// The memory can be reached only through this object, and each element by one index.
pub(super) const EXCLUSIVE: u32 = 1 << 16;
/// The body's owner is a [`Nested`] tensor, whose memory this one is part of.
const PART: u32 = 1 << 17;

/// A tensor that owns or shares its memory. Clones share it too.
///
/// As with `Arc::get_mut`, writing needs the only reference, so a slice never changes under its
/// reader. Pass `&mut tensor` to a function that writes it.
///
/// ```
/// let mut tensor = opdock_core::Tensor::zeros::<f32>(&[1])?;
/// tensor.as_mut_slice::<f32>()?[0] = 1.0;
/// let _clone = tensor.clone();
/// assert!(tensor.as_mut_slice::<f32>().is_err());
/// # Ok::<(), opdock_core::Error>(())
/// ```
///
/// One reference gives one mutable slice at a time:
///
/// ```compile_fail,E0499
/// let mut tensor = opdock_core::Tensor::zeros::<f32>(&[1])?;
/// let (a, b) = (tensor.as_mut_slice::<f32>()?, tensor.as_mut_slice::<f32>()?);
/// a[0] = b[0];
/// # Ok::<(), opdock_core::Error>(())
/// ```
#[derive(Clone)]
#[repr(transparent)]
pub struct Tensor(Object);

object_wrapper!(Tensor, kTVMFFITensor, "ffi.Tensor");

#[repr(C)]
struct Body<O> {
    raw: DLTensor,
    owner: O,
}

struct Allocation(*mut u8, Layout);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: allocated with this layout.
        unsafe { dealloc(self.0, self.1) }
    }
}

impl Tensor {
    /// Copies the description, always with strides, and keeps `owner` until the tensor is freed.
    #[inline]
    pub(super) fn adopt<O: 'static>(layout: &TensorRef, marks: u32, owner: O) -> Self {
        let (shape, ndim) = (layout.shape(), layout.shape().len());
        let object =
            or_panic(try_new_object_with_tail(kTVMFFITensor, 2 * size_of_val(shape), |tail| {
                let dims = tail.cast::<isize>();
                let strides = dims.wrapping_add(ndim);
                let given = layout.given_strides();
                for (axis, packed) in (0..ndim).rev().zip(row_major_reversed(shape)) {
                    // SAFETY: the tail has room for two words for each axis.
                    unsafe {
                        dims.add(axis).write(shape[axis].cast_signed());
                        strides.add(axis).write(given.map_or(packed, |given| given[axis]));
                    }
                }
                Body {
                    raw: DLTensor { shape: dims.cast(), strides: strides.cast(), ..layout.0 },
                    owner,
                }
            }));
        const { assert!(align_of::<O>() <= 8, "the description must follow the header directly") };
        object.marks().store(marks, Ordering::Relaxed);
        Self(object)
    }

    /// Like `adopt`, for an `owner` that also keeps the shape and strides, which are not copied.
    #[inline(always)]
    pub(super) fn adopt_in_place<O: 'static>(layout: &TensorRef, marks: u32, owner: O) -> Self {
        if layout.given_strides().is_none() {
            return Self::adopt_without_strides(layout, marks, owner);
        }
        const { assert!(align_of::<O>() <= 8, "the description must follow the header directly") };
        let object =
            or_panic(try_new_object_with_tail(kTVMFFITensor, 0, |_| Body { raw: layout.0, owner }));
        object.marks().store(marks, Ordering::Relaxed);
        Self(object)
    }

    #[inline(never)]
    fn adopt_without_strides<O: 'static>(layout: &TensorRef, marks: u32, owner: O) -> Self {
        Self::adopt(layout, marks, owner)
    }

    /// A tensor of a vector's elements, aligned to 64 bytes as TVM's kernels assume. They are
    /// copied unless the vector happens to be aligned. Fails with a `ValueError` if `shape` has
    /// another number of elements, or if memory runs out.
    pub fn from_vec<T: Element>(elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        let tensor = Self::from_vec_unaligned(elements, shape)?;
        let is_aligned = tensor.data_ptr().addr().is_multiple_of(ALIGNMENT);
        if is_aligned { Ok(tensor) } else { tensor.to_contiguous() }
    }

    /// Takes over a vector without copying it. TVM's kernels then get an aligned copy at each call.
    /// Fails with a `ValueError` if `shape` has another number of elements.
    pub fn from_vec_unaligned<T: Element>(mut elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        check_len(shape, T::DTYPE, elements.len())?;
        let raw = describe(elements.as_mut_ptr().cast(), shape, None, T::DTYPE, Device::CPU)?;
        Ok(Self::adopt(&TensorRef(raw), EXCLUSIVE, elements))
    }

    /// A tensor of zeros on the CPU, aligned to 64 bytes. Fails with a `ValueError` if the shape is
    /// too large to address, or with a `MemoryError` if memory runs out.
    pub fn zeros<T: Element>(shape: &[usize]) -> Result<Self> {
        Self::zeros_of(T::DTYPE, shape)
    }

    /// Like [`Tensor::zeros`], for a dtype that is known only at run time. It fails likewise.
    pub fn zeros_of(dtype: DType, shape: &[usize]) -> Result<Self> {
        // SAFETY: the elements start as zeros.
        unsafe { Self::allocate(dtype, shape, alloc_zeroed) }
    }

    /// # Safety
    /// No element is read before it is written.
    pub(super) unsafe fn uninitialised(dtype: DType, shape: &[usize]) -> Result<Self> {
        // SAFETY: the caller writes each element before any is read.
        unsafe { Self::allocate(dtype, shape, alloc) }
    }

    /// # Safety
    /// `allocator` is `alloc` or `alloc_zeroed`, and nothing is read that it left uninitialised.
    unsafe fn allocate(
        dtype: DType,
        shape: &[usize],
        allocator: unsafe fn(Layout) -> *mut u8,
    ) -> Result<Self> {
        let mut raw = describe(std::ptr::null_mut(), shape, None, dtype, Device::CPU)?;
        let bytes = TensorRef(raw).byte_len();
        // Aligning by hand lets the allocator use pages that are already zero.
        let layout = Layout::from_size_align(bytes + ALIGNMENT, 1).ok();
        // SAFETY: the layout is not empty.
        let memory = layout.map(|layout| (unsafe { allocator(layout) }, layout));
        let Some((start, layout)) = memory.filter(|(start, _)| !start.is_null()) else {
            let what = format_args!("a {dtype} tensor of shape {shape:?} ({bytes} bytes)");
            return Err(crate::Error::out_of_memory(what));
        };
        raw.data = start.map_addr(|address| address.next_multiple_of(ALIGNMENT)).cast();
        Ok(Self::adopt(&TensorRef(raw), EXCLUSIVE, Allocation(start, layout)))
    }

    /// Wraps memory on any device. `owner` is dropped with the tensor's last reference.
    /// Without `strides`, the order is row-major. Fails if `strides` and `shape` differ in length,
    /// if the layout cannot be addressed, or if `data` is null and there are elements.
    ///
    /// # Safety
    /// `data` holds initialised elements of this layout on `device` until `owner` is dropped, and
    /// meanwhile is used only through the tensor.
    pub unsafe fn from_raw_parts(
        data: *mut c_void,
        shape: &[usize],
        strides: Option<&[isize]>,
        dtype: DType,
        device: Device,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let layout = TensorRef(describe(data, shape, strides, dtype, device)?);
        layout.check_placement()?;
        // SAFETY: the caller uses the memory only through the tensor until `owner` is dropped.
        Ok(unsafe { Self::adopt(&layout, 0, Box::new(owner)).assume_exclusive() })
    }

    /// A tensor whose data is null, so that whatever would use its elements refuses it.
    #[doc(hidden)]
    pub fn without_data(
        shape: &[usize],
        strides: Option<&[isize]>,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        let raw = describe(std::ptr::null_mut(), shape, strides, dtype, device)?;
        Ok(Self::adopt(&TensorRef(raw), 0, ()))
    }

    /// A tensor over part of the same memory. `offset` counts elements from this tensor's first.
    ///
    /// Fails with a `ValueError` unless this tensor is contiguous, its elements are whole bytes,
    /// there is a stride for each axis, and the result lies within it.
    pub fn as_strided(&self, shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        self.check_contiguous()?;
        let whole_bytes = self.dtype().element_bits().is_multiple_of(8);
        ensure!(whole_bytes, ValueError, "cannot take a strided view of a {} tensor", self.dtype());
        let mut raw =
            describe(self.as_raw().data, shape, Some(strides), self.dtype(), self.device())?;
        let skipped = offset.min(self.len()) * self.dtype().size();
        raw.byte_offset = self.as_raw().byte_offset + skipped as u64;
        let view = TensorRef(raw);
        let (outer, inner) = (self.span(), view.span());
        ensure!(
            offset <= self.len()
                && (view.is_empty() || outer.start <= inner.start && inner.end <= outer.end),
            ValueError,
            "shape {shape:?} with strides {strides:?} at offset {offset} reaches outside {self:?}"
        );
        // SAFETY: the view was just checked to lie within `self`.
        Ok(unsafe { self.with_layout(&view) })
    }

    /// A tensor with another description, which keeps this one alive.
    ///
    /// # Safety
    /// `layout` describes memory that lives as long as `self`.
    #[doc(hidden)]
    pub unsafe fn with_layout(&self, layout: &TensorRef) -> Self {
        // An exclusive tensor is kept itself, so its count forbids writing while the view lives.
        let kept = if self.marks() & EXCLUSIVE == 0 { self.whole() } else { Some(self.0.clone()) };
        Self::adopt(layout, self.marks() & READ_ONLY | PART, Nested(kept))
    }

    /// Another tensor over the same elements. It is no `PART`, so views of it refer to it.
    pub(crate) fn alias(&self) -> Self {
        Self::adopt(self, self.marks() & READ_ONLY, Nested(Some(self.0.clone())))
    }

    /// The tensor that owns the memory. A part of a part refers directly to it, so that repeated
    /// slicing builds no chain of references.
    fn whole(&self) -> Option<Object> {
        if self.marks() & PART == 0 {
            return Some(self.0.clone());
        }
        // SAFETY: a tensor that is marked `PART` has a `Body<Nested>`, whose owner never changes.
        unsafe { &(*body::<Body<Nested>>(self.0.as_raw())).owner }.0.clone()
    }

    /// # Safety
    /// The parts were made from this tensor, and share no index of it.
    pub(super) unsafe fn into_parts<const N: usize>(self, parts: [Part; N]) -> [Self; N] {
        // A writable `self` is the only reference and ends here, so each part is exclusive in turn.
        let is_writable = self.is_writable();
        parts.map(|part| match is_writable {
            true => Self::adopt(&part.within(&self), PART | EXCLUSIVE, Nested(self.whole())),
            // SAFETY: a part lies within the memory that `self` keeps alive.
            false => unsafe { self.with_layout(&part.within(&self)) },
        })
    }

    #[inline]
    pub(super) fn marks(&self) -> u32 {
        self.0.marks().load(Ordering::Relaxed)
    }

    /// Whether the tensor's producer forbade writing to it.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.marks() & READ_ONLY != 0
    }

    /// Forbids writing, through every reference to this tensor.
    pub fn into_read_only(self) -> Self {
        self.0.marks().fetch_or(READ_ONLY, Ordering::Relaxed);
        self
    }

    /// Allows writing to a tensor that came from elsewhere, such as a library's result.
    ///
    /// # Safety
    /// Its memory is used only through this tensor and its clones.
    pub unsafe fn assume_exclusive(self) -> Self {
        if !self.overlaps_itself() {
            self.0.marks().fetch_or(EXCLUSIVE, Ordering::Relaxed);
        }
        self
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.0.is_unique() && self.marks() & (EXCLUSIVE | READ_ONLY) == EXCLUSIVE
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.is_writable() { Ok(()) } else { Err(self.why_not_writable()) }
    }

    #[cold]
    fn why_not_writable(&self) -> crate::Error {
        let reason = if self.is_read_only() {
            "it is read-only"
        } else if self.overlaps_itself() {
            "its elements overlap each other"
        } else if self.marks() & EXCLUSIVE == 0 {
            "its memory may be shared with another tensor; take parts to write with `split`, or \
             write a copy from `to_contiguous()`"
        } else {
            "it is shared; drop its clones and views first"
        };
        error!(ValueError, "cannot write to {self:?}: {reason}")
    }

    /// Borrows the tensor for reading.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        TensorView::from(&**self)
    }

    /// Borrows the tensor for writing. Fails if it is shared or read-only.
    #[inline]
    pub fn view_mut(&mut self) -> Result<TensorViewMut<'_>> {
        self.check_writable()?;
        // SAFETY: nothing else can reach the memory during the borrow.
        unsafe { TensorViewMut::from_ref(self) }
    }

    /// Like [`TensorRef::as_slice`], for writing. Fails too if the tensor is shared or read-only.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_writable()?;
        // SAFETY: the elements were checked, and nothing else can reach them during the borrow.
        Ok(unsafe { &mut *self.slice_ptr()? })
    }

    /// Like [`TensorRef::as_bytes`], for writing. Fails too if the tensor is shared or read-only.
    pub fn as_mut_bytes(&mut self) -> Result<&mut [u8]> {
        self.check_writable()?;
        // SAFETY: the bytes are packed in main memory, and nothing else can reach them during the
        // borrow. Bools are checked when they are next read.
        Ok(unsafe { &mut *self.bytes_ptr()? })
    }
}

impl std::ops::Deref for Tensor {
    type Target = TensorRef;

    #[inline]
    fn deref(&self) -> &TensorRef {
        // SAFETY: a tensor's body starts with its description, which never changes.
        unsafe { &*body(self.0.as_raw()) }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
