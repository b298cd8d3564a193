//! The stand-in's tensor: a view of some storage, which any holder may write, as in PyTorch.

use super::cuda::backend;
use opdock_core::abi::DLTensor;
use opdock_core::{DType, Device, Result, Tensor, TensorRef, TensorViewMut, ensure, error};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::ops::Deref;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub(super) type Shape = SmallVec<[usize; 6]>;
pub(super) type Strides = SmallVec<[isize; 6]>;

/// A tensor of the stand-in. The ABI's tensor handle is a `Box<Array>`.
#[derive(Clone)]
pub(crate) struct Array {
    view: Tensor,
    /// The storage as a vector of bytes. An undefined tensor has none.
    storage: Option<Tensor>,
    /// The elements from the start of the storage to the view's first.
    pub(super) offset: usize,
    pub(super) is_pinned: bool,
}

static FILLER: AtomicU8 = AtomicU8::new(0);

/// Sets the byte that fills a tensor in main memory until it is written. The checker varies it.
pub fn set_filler(byte: u8) {
    FILLER.store(byte, Relaxed);
}

/// Row-major strides, in which an empty axis counts as one.
pub(super) fn packed(shape: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1).cast_signed());
    }
    strides
}

pub(super) fn shape_of(sizes: &[i64]) -> Result<Shape> {
    let shape = sizes.iter().map(|size| usize::try_from(*size).ok()).collect::<Option<_>>();
    shape.ok_or_else(|| error!(ValueError, "the shape {sizes:?} has a negative size"))
}

pub(super) fn strides_of(strides: &[i64]) -> Strides {
    strides.iter().map(|stride| *stride as isize).collect()
}

/// The bytes of storage that a view needs.
fn reach(dtype: DType, shape: &[usize], strides: &[isize], offset: usize) -> Result<usize> {
    let is_valid = shape.len() == strides.len() && strides.iter().all(|stride| *stride >= 0);
    ensure!(is_valid, ValueError, "the shape {shape:?} cannot have the strides {strides:?}");
    if shape.contains(&0) {
        return Ok(0);
    }
    let mut axes = shape.iter().zip(strides);
    let last = axes.try_fold(offset, |sum, (size, stride)| {
        sum.checked_add((size - 1).checked_mul(stride.cast_unsigned())?)
    });
    let bytes = last.and_then(|last| dtype.bytes_for(last.checked_add(1)?));
    bytes.ok_or_else(|| {
        error!(ValueError, "the shape {shape:?} with the strides {strides:?} is too large")
    })
}

impl Array {
    pub(super) fn undefined() -> Result<Self> {
        let view = Tensor::without_data(&[0], None, DType::F32, Device::CPU)?;
        Ok(Self { view, storage: None, offset: 0, is_pinned: false })
    }

    /// A new tensor, whose elements are not set.
    pub(super) fn new(
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        device: Device,
        is_pinned: bool,
    ) -> Result<Self> {
        let bytes = [reach(dtype, shape, strides, 0)?];
        ensure!(!is_pinned || device.is_cpu(), ValueError, "only main memory can be pinned");
        let mut storage = match device {
            _ if is_pinned => backend(super::cuda::device(-1))?.pinned(DType::U8, &bytes),
            _ if device.is_cpu() => Tensor::zeros_of(DType::U8, &bytes),
            _ => backend(device)?.empty(DType::U8, &bytes),
        }?;
        if let filler @ 1.. = FILLER.load(Relaxed)
            && device.is_cpu()
        {
            storage.as_mut_bytes()?.fill(if dtype == DType::BOOL { filler & 1 } else { filler });
        }
        Ok(Self { is_pinned, ..Self::over(storage, dtype, shape, strides, 0)? })
    }

    pub(super) fn packed(dtype: DType, shape: &[usize], device: Device) -> Result<Self> {
        Self::new(dtype, shape, &packed(shape), device, false)
    }

    /// A tensor on memory from elsewhere.
    ///
    /// # Safety
    /// `data` has the elements of this layout on `device` until `owner` is dropped.
    pub(super) unsafe fn lent(
        (data, device, owner): (*mut c_void, Device, impl Send + 'static),
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        let bytes = [reach(dtype, shape, strides, offset)?];
        // SAFETY: the caller's `data` has the bytes that the layout reaches while `owner` lives.
        let storage =
            unsafe { Tensor::from_raw_parts(data, &bytes, None, DType::U8, device, owner) }?;
        Self::over(storage, dtype, shape, strides, offset)
    }

    fn over(
        storage: Tensor,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        let (needed, bytes) = (reach(dtype, shape, strides, offset)?, storage.len());
        ensure!(
            needed <= bytes,
            ValueError,
            "the view needs {needed} bytes, but its storage has {bytes}"
        );
        let start = if needed == 0 { 0 } else { offset * dtype.size() };
        let raw = DLTensor {
            data: storage.data_ptr().wrapping_byte_add(start),
            byte_offset: 0,
            dtype: dtype.into(),
            ndim: shape.len() as i32,
            shape: shape.as_ptr().cast_mut().cast(),
            strides: strides.as_ptr().cast_mut().cast(),
            ..*storage.as_raw()
        };
        // SAFETY: the view lies within the storage, and its shape and strides are copied.
        let view = unsafe { storage.with_layout(TensorRef::borrow_raw(&raw)?) };
        Ok(Self { view, storage: Some(storage), offset, is_pinned: false })
    }

    pub(super) fn storage(&self) -> Result<&Tensor> {
        self.storage.as_ref().ok_or_else(|| error!(ValueError, "the tensor is not defined"))
    }

    pub(super) fn is_defined(&self) -> bool {
        self.storage.is_some()
    }

    /// Another view of its storage.
    pub(super) fn restrided(
        &self,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        self.retyped(self.dtype(), shape, strides, offset)
    }

    pub(super) fn retyped(
        &self,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        let view = Self::over(self.storage()?.clone(), dtype, shape, strides, offset)?;
        Ok(Self { is_pinned: self.is_pinned, ..view })
    }

    pub(super) fn layout(&self) -> (Shape, Strides) {
        (self.shape().into(), self.strides().as_ref().into())
    }

    pub(super) fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The position of an axis that may count from the end. A scalar has one for this purpose.
    pub(super) fn axis(&self, axis: i64) -> Result<usize> {
        position(axis, self.rank().max(1), "axis")
    }

    /// Fails for a scalar, which `axis` lets through.
    pub(super) fn real_axis(&self, axis: i64) -> Result<usize> {
        position(axis, self.rank(), "axis")
    }

    /// Copies a tensor of its dtype and shape, from any device.
    pub(super) fn write(&self, source: &Self) -> Result<()> {
        self.storage()?;
        if self.overlaps(source) {
            let copy = Self::packed(source.dtype(), source.shape(), source.device())?;
            return copy.write(source).and_then(|()| self.write(&copy));
        }
        // SAFETY: the extension asks for this write, and the two share no element.
        unsafe {
            match [self.device(), source.device()].map(|it| Some(it).filter(|it| !it.is_cpu())) {
                [None, None] => self.view.copy_bits_from(source),
                [Some(to), Some(from)] if to != from => self.write(&source.packed_on(Device::CPU)?),
                [Some(device), _] | [_, Some(device)] => {
                    backend(device)?.copy(source, &mut TensorViewMut::from_ref(self)?)
                }
            }
        }
    }

    /// Itself if it is packed and there already, and otherwise a copy.
    pub(super) fn packed_on(&self, device: Device) -> Result<Self> {
        if self.is_contiguous() && self.device() == device {
            return Ok(self.clone());
        }
        let copy = Self::packed(self.dtype(), self.shape(), device)?;
        copy.write(self).map(|()| copy)
    }

    /// A packed tensor on `device`, whose bytes `fill` writes in main memory.
    pub(super) fn computed(
        dtype: DType,
        shape: &[usize],
        device: Device,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut storage = Tensor::zeros_of(DType::U8, &[reach(dtype, shape, &packed(shape), 0)?])?;
        fill(storage.as_mut_bytes()?)?;
        Self::over(storage, dtype, shape, &packed(shape), 0)?.packed_on(device)
    }
}

/// A position among `count` that may count from the end.
pub(super) fn position(given: i64, count: usize, what: &str) -> Result<usize> {
    let found =
        if given < 0 { count.checked_add_signed(given as isize) } else { Some(given as usize) };
    found.filter(|at| *at < count).ok_or_else(|| {
        error!(IndexError, "the {what} {given} is out of range, as there are {count}")
    })
}

impl Deref for Array {
    type Target = TensorRef;

    fn deref(&self) -> &TensorRef {
        &self.view
    }
}
