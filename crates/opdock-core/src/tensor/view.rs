//! Tensors that borrow their memory.

use super::layout::{TensorRef, check_len, describe};
use super::parts::Part;
use crate::{Device, Element, Result};
use opdock_abi::DLTensor;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

/// The element type of a view that may have any dtype and be on any device.
#[derive(Clone, Copy, Debug)]
pub enum Untyped {}

/// A tensor borrowed for reading. With an element type, it is known to be on the CPU and aligned.
///
/// ```
/// let tensor = opdock_core::Tensor::zeros::<f32>(&[1])?;
/// let view = tensor.view();
/// assert_eq!(view.len(), 1);
/// drop(tensor);
/// # Ok::<(), opdock_core::Error>(())
/// ```
///
/// It cannot outlive its tensor:
///
/// ```compile_fail,E0505
/// let tensor = opdock_core::Tensor::zeros::<f32>(&[1])?;
/// let view = tensor.view();
/// drop(tensor);
/// assert_eq!(view.len(), 1);
/// # Ok::<(), opdock_core::Error>(())
/// ```
pub struct TensorView<'a, T = Untyped> {
    layout: TensorRef,
    /// The shape and strides, when there is no tensor to borrow them from.
    _dims: Vec<isize>,
    _borrow: PhantomData<(&'a (), T)>,
}

/// A tensor borrowed for writing. It dereferences to a [`TensorView`].
pub struct TensorViewMut<'a, T = Untyped>(TensorView<'a, T>);

impl<'a> From<&'a TensorRef> for TensorView<'a> {
    #[inline]
    fn from(tensor: &'a TensorRef) -> Self {
        Self { layout: TensorRef(tensor.0), _dims: Vec::new(), _borrow: PhantomData }
    }
}

impl<'a, T> TensorView<'a, T> {
    #[inline]
    fn retyped<U>(self) -> TensorView<'a, U> {
        TensorView { layout: self.layout, _dims: self._dims, _borrow: PhantomData }
    }

    /// Lends the view for a shorter time, as to `narrow`, `split` or `reshape`, which consume one.
    #[inline]
    pub fn view(&self) -> TensorView<'_, T> {
        TensorView::from(&self.layout).retyped()
    }

    /// # Safety
    /// The parts were made from this view.
    pub(super) unsafe fn into_parts<const N: usize>(self, parts: [Part; N]) -> [Self; N] {
        parts.map(|part| Self::with_own_dims(part.within(&self).0))
    }

    /// Keeps a copy of the shape and strides. The caller ensures that the elements outlive `'a`.
    pub(super) fn with_own_dims(raw: DLTensor) -> Self {
        let layout = TensorRef(raw);
        let shape = layout.shape().iter().map(|dim| dim.cast_signed());
        let mut dims: Vec<isize> = shape.chain(layout.strides().iter().copied()).collect();
        let shape = dims.as_mut_ptr().cast::<i64>();
        let strides = shape.wrapping_add(layout.shape().len());
        Self {
            layout: TensorRef(DLTensor { shape, strides, ..raw }),
            _dims: dims,
            _borrow: PhantomData,
        }
    }
}

impl<'a> TensorView<'a> {
    /// Gives the view an element type. Fails unless it is on the CPU and holds aligned, valid `T`s.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<TensorView<'a, T>> {
        self.first::<T>()?;
        Ok(self.retyped())
    }
}

impl<'a, T: Element> TensorView<'a, T> {
    fn over(elements: *mut [T], shape: &[usize]) -> Result<Self> {
        check_len(shape, T::DTYPE, elements.len())?;
        Ok(Self::with_own_dims(describe(elements.cast(), shape, None, T::DTYPE, Device::CPU)?))
    }

    /// Borrows a slice as a row-major tensor. Fails if `shape` has another number of elements.
    pub fn from_slice(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::over(std::ptr::from_ref(elements).cast_mut(), shape)
    }

    /// The elements. Fails with a `ValueError` unless they are contiguous.
    #[inline]
    pub fn as_slice(&self) -> Result<&[T]> {
        self.layout.as_slice()
    }

    /// The elements in row-major order, whatever the strides.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        // SAFETY: a typed view has been checked, and each offset is that of an element.
        self.offsets().map(|at| unsafe { *self.data_ptr().cast::<T>().offset(at) })
    }
}

impl<'a> TensorViewMut<'a> {
    /// Borrows `tensor` for writing. Fails with a `ValueError` if its elements overlap each other.
    ///
    /// # Safety
    /// The caller may write the elements, and nothing else uses them during `'a`.
    #[inline]
    pub unsafe fn from_ref(tensor: &'a TensorRef) -> Result<Self> {
        ensure!(
            !tensor.overlaps_itself(),
            ValueError,
            "cannot write to a tensor whose elements overlap: shape {:?}, strides {:?}",
            tensor.shape(),
            tensor.strides()
        );
        Ok(Self(tensor.into()))
    }

    /// Gives the view an element type. Fails unless it is on the CPU and holds aligned, valid `T`s.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<TensorViewMut<'a, T>> {
        self.0.typed().map(TensorViewMut)
    }
}

impl<'a, T> TensorViewMut<'a, T> {
    /// # Safety
    /// The caller may write the elements, nothing else uses them during `'a`, and no two overlap.
    #[cfg(feature = "ndarray")]
    pub(super) unsafe fn from_view(view: TensorView<'a, T>) -> Self {
        Self(view)
    }

    /// Copies `source`, whatever the strides. Fails unless both are on the CPU with one dtype and
    /// shape, if `source` holds invalid bools, or if strided elements share bytes.
    pub fn copy_from(&mut self, source: &TensorRef) -> Result<()> {
        if source.dtype() == bool::DTYPE {
            self.check_like(source)?;
            source.check_bools()?;
        }
        // SAFETY: this view is exclusive, so it cannot overlap one that is shared.
        unsafe { self.copy_bits_from(source) }
    }

    /// Lends the view for a shorter time, as to `narrow`, `split` or `reshape`, which consume one.
    #[inline]
    pub fn reborrow(&mut self) -> TensorViewMut<'_, T> {
        TensorViewMut(self.0.view())
    }

    /// # Safety
    /// The parts were made from this view, and share no index of it.
    pub(super) unsafe fn into_parts<const N: usize>(self, parts: [Part; N]) -> [Self; N] {
        // SAFETY: the parts were made from this view, whose elements are distinct.
        unsafe { self.0.into_parts(parts) }.map(Self)
    }
}

impl<'a, T: Element> TensorViewMut<'a, T> {
    /// Borrows a slice as a row-major tensor. Fails if `shape` has another number of elements.
    pub fn from_slice(elements: &'a mut [T], shape: &[usize]) -> Result<Self> {
        TensorView::over(elements, shape).map(Self)
    }

    /// The elements. Fails with a `ValueError` unless they are contiguous.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        // SAFETY: the elements were checked, and this view is exclusive.
        Ok(unsafe { &mut *self.slice_ptr()? })
    }

    /// The elements in row-major order, whatever the strides.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let first = self.data_ptr().cast::<T>();
        // SAFETY: a typed view has been checked, it is exclusive, and no offset comes twice.
        self.offsets().map(move |at| unsafe { &mut *first.offset(at) })
    }
}

impl<T> Deref for TensorView<'_, T> {
    type Target = TensorRef;

    #[inline]
    fn deref(&self) -> &TensorRef {
        &self.layout
    }
}

impl<'a, T> Deref for TensorViewMut<'a, T> {
    type Target = TensorView<'a, T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> fmt::Debug for TensorView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layout.fmt(f)
    }
}

impl<T> fmt::Debug for TensorViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layout.fmt(f)
    }
}
