//! Conversions to and from `ndarray`, without copying.

use super::layout::describe;
use super::owned::EXCLUSIVE;
use crate::{Device, Element, Error, Result, Tensor, TensorRef, TensorView, TensorViewMut};
use ndarray::{
    Array, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Axis, Dimension, IxDyn,
    ShapeBuilder, StrideShape,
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
    /// The axes that have a negative stride.
    fn backward_axes(&self) -> impl Iterator<Item = usize> {
        let (shape, strides) = (self.shape(), self.strides());
        (0..shape.len())
            .filter(move |&axis| !self.is_empty() && shape[axis] > 1 && strides[axis] < 0)
    }

    /// The layout with every negative stride flipped, and its lowest address, as `ndarray` needs.
    fn forward_layout<T: Element>(&self) -> Result<(StrideShape<IxDyn>, *mut T)> {
        let (first, shape, strides) = (self.first::<T>()?, self.shape(), self.strides());
        if self.is_empty() {
            return Ok((IxDyn(shape).into(), first));
        }
        let reach = |axis: usize| strides[axis] * (shape[axis] - 1).cast_signed();
        let lowest = first.wrapping_offset(self.backward_axes().map(reach).sum());
        let step = |axis: usize| if shape[axis] > 1 { strides[axis].unsigned_abs() } else { 0 };
        Ok((IxDyn(shape).strides(IxDyn(&Vec::from_iter((0..shape.len()).map(step)))), lowest))
    }

    /// The elements as an `ndarray` view, whatever the strides. Fails unless the tensor is on the
    /// CPU and holds aligned, valid elements of `T`'s dtype.
    pub fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        let (layout, lowest) = self.forward_layout::<T>()?;
        // SAFETY: this reaches exactly the elements, which nothing writes while `self` is shared.
        let mut array = unsafe { ArrayView::from_shape_ptr(layout, lowest) };
        self.backward_axes().for_each(|axis| array.invert_axis(Axis(axis)));
        Ok(array)
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    /// The elements as a mutable `ndarray` view. Fails with a `ValueError` if the axes interleave.
    pub fn as_mut_array(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        let (layout, lowest) = self.forward_layout::<T>()?;
        let nest = |reach, (step, count)| (step > reach).then(|| reach + step * count);
        ensure!(
            self.is_empty() || self.sorted_steps().into_iter().try_fold(0, nest).is_some(),
            ValueError,
            "`ndarray` cannot write to axes that interleave: shape {:?}, strides {:?}",
            self.shape(),
            self.strides()
        );
        // SAFETY: this reaches exactly the elements, which are distinct, and `self` is exclusive.
        let mut array = unsafe { ArrayViewMut::from_shape_ptr(layout, lowest) };
        self.backward_axes().for_each(|axis| array.invert_axis(Axis(axis)));
        Ok(array)
    }
}
