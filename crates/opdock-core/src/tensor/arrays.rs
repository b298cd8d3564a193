//! Conversions to and from `ndarray`, without copying.

use super::layout::describe;
use super::owned::EXCLUSIVE;
use crate::{Device, Element, Error, Result, Tensor, TensorRef, TensorView, TensorViewMut};
use ndarray::{
    Array, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Axis, Dimension, IxDyn,
    RawArrayViewMut, ShapeBuilder,
};

fn borrowed<'a, T: Element>(
    first: *const T,
    shape: &[usize],
    strides: &[isize],
) -> Result<TensorView<'a, T>> {
    describe(first.cast_mut().cast(), shape, Some(strides), T::DTYPE, Device::CPU)
        .map(TensorView::with_own_dims)
}

impl<T: Element, D: Dimension + 'static> TryFrom<Array<T, D>> for Tensor {
    type Error = Error;

    fn try_from(mut array: Array<T, D>) -> Result<Self> {
        let view = borrowed(array.as_mut_ptr(), array.shape(), array.strides())?;
        Ok(Self::adopt(&view, EXCLUSIVE, array.into_raw_vec_and_offset().0))
    }
}

impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for TensorView<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        borrowed(array.as_ptr(), array.shape(), array.strides())
    }
}

impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for TensorViewMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let view = borrowed(array.as_mut_ptr(), array.shape(), array.strides())?;
        // SAFETY: a mutable array view is exclusive, and its elements are distinct.
        Ok(unsafe { Self::from_view(view) })
    }
}

impl TensorRef {
    fn raw_array<T: Element>(&self) -> Result<RawArrayViewMut<T, IxDyn>> {
        let first = self.first::<T>()?;
        let (shape, strides) = (self.shape(), self.strides());
        // `ndarray` wants the lowest address and no negative stride. Axes are turned afterwards.
        let moves = |axis: &usize| !self.is_empty() && shape[*axis] > 1;
        let backward = (0..shape.len()).filter(|axis| moves(axis) && strides[*axis] < 0);
        let lowest: isize =
            backward.clone().map(|axis| strides[axis] * (shape[axis] - 1).cast_signed()).sum();
        let steps = (0..shape.len())
            .map(|axis| if moves(&axis) { strides[axis].unsigned_abs() } else { 0 });
        let layout = IxDyn(shape).strides(IxDyn(&steps.collect::<Vec<_>>()));
        // SAFETY: this reaches exactly the tensor's elements, which were checked.
        let mut array = unsafe { RawArrayViewMut::from_shape_ptr(layout, first.offset(lowest)) };
        backward.for_each(|axis| array.invert_axis(Axis(axis)));
        Ok(array)
    }

    /// The elements as an `ndarray` view, whatever the strides.
    pub fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        // SAFETY: nothing writes the elements while `self` is shared.
        Ok(unsafe { self.raw_array()?.deref_into_view() })
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    /// The elements as a mutable `ndarray` view, whatever the strides.
    pub fn as_mut_array(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        // SAFETY: this view is exclusive, and its elements are distinct.
        Ok(unsafe { self.raw_array()?.deref_into_view_mut() })
    }
}
