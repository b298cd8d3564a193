//! Layouts within a buffer, and where their elements are.

use opdock::{DType, Device, Tensor};
use proptest::collection::vec;
use proptest::prelude::*;

pub fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, failure_persistence: None, ..ProptestConfig::default() }
}

/// Each element is its own offset.
pub fn iota(shape: &[usize]) -> Tensor {
    Tensor::from_vec(Vec::from_iter(0..shape.iter().product::<usize>() as i32), shape).unwrap()
}

pub fn bytes_dtype(size: usize) -> DType {
    DType::new(DType::U8.code(), 8, size as u16)
}

/// Counted in elements.
#[derive(Clone, Debug)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub first: usize,
}

impl Layout {
    pub fn new(shape: &[usize], strides: &[isize], first: usize) -> Self {
        Self { shape: shape.into(), strides: strides.into(), first }
    }

    pub fn offsets(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(vec![self.first], |starts, (&len, &stride)| {
            let along = |start: usize| {
                (0..len as isize).map(move |at| start.strict_add_signed(at * stride))
            };
            starts.into_iter().flat_map(along).collect()
        })
    }

    /// The elements that a buffer needs to hold this.
    pub fn room(&self) -> usize {
        self.offsets().into_iter().max().unwrap_or(self.first) + 1
    }

    pub fn of(&self, buffer: &Tensor) -> Tensor {
        buffer.as_strided(&self.shape, &self.strides, self.first).unwrap()
    }

    /// A tensor in a buffer that starts at `address` on a device, so nothing reads its elements.
    pub fn remote(&self, dtype: DType, address: usize, device: Device) -> Tensor {
        let data = std::ptr::without_provenance_mut(address + self.first * dtype.size());
        // SAFETY: there is no such device here, and the host never reads a device's memory.
        unsafe { Tensor::from_raw_parts(data, &self.shape, Some(&self.strides), dtype, device, ()) }
            .unwrap()
    }

    /// A writable tensor in `buffer`, which it must not outlive or be used together with.
    pub unsafe fn over(&self, dtype: DType, buffer: &mut [u8]) -> Tensor {
        assert!(self.room() * dtype.size() <= buffer.len());
        let data = buffer.as_mut_ptr().wrapping_add(self.first * dtype.size()).cast();
        // SAFETY: the elements lie in `buffer`, which the caller leaves to the tensor.
        unsafe {
            Tensor::from_raw_parts(data, &self.shape, Some(&self.strides), dtype, Device::CPU, ())
        }
        .unwrap()
    }
}

/// A tensor of this shape, sliced with any steps from a buffer whose axes are in any order.
pub fn slice_shaped(shape: Vec<usize>) -> impl Strategy<Value = Layout> {
    let step = prop_oneof![4 => Just(1_isize), 1 => Just(2), 1 => Just(-1), 1 => Just(-3)];
    let margin = || prop_oneof![3 => Just(0_usize), 1 => 1..3_usize];
    let order = Vec::from_iter((0..shape.len()).rev());
    let order = prop_oneof![Just(order.clone()), Just(order).prop_shuffle()];
    (vec((step, margin(), margin()), shape.len()), order).prop_map(move |(cuts, order)| {
        let (mut layout, mut stride) = (Layout::new(&shape, &vec![0; shape.len()], 0), 1);
        for axis in order {
            let (step, before, after) = cuts[axis];
            let reach = step.unsigned_abs() * shape[axis].saturating_sub(1);
            layout.strides[axis] = step * stride as isize;
            layout.first += (before + if step < 0 { reach } else { 0 }) * stride;
            stride *= before + reach + 1 + after;
        }
        layout
    })
}

pub fn small_slice() -> impl Strategy<Value = Layout> {
    vec(prop_oneof![1 => Just(0), 15 => 1..5_usize], 0..5).prop_flat_map(slice_shaped)
}
