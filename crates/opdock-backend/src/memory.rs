//! Tensors in a backend's memory.

use crate::Handle;
use crate::handle::{Methods, optional};
use opdock_core::{
    Context, DType, Device, Function, Result, Tensor, TensorRef, Value, ensure, error,
};
use std::collections::BTreeMap;
use std::ffi::c_void;

type Pick = fn(&Methods) -> Option<&Function>;

/// Memory, and the backend's method that frees it.
struct Allocation(Handle, Pick, *mut c_void, usize);

// SAFETY: any thread may call a backend.
unsafe impl Send for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Ok(Some(free)) = self.0.methods().map(self.1) {
            // SAFETY: the memory came from this backend, and its tensor has gone.
            _ = unsafe { free.call_unchecked((self.2, self.3)) };
        }
    }
}

impl Handle {
    /// A tensor of zeros on the device, which any stream may use at once. It may wait for the
    /// current stream. Fails with a `MemoryError` if there is no room.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let allocate = &self.methods()?.allocate;
        // SAFETY: the size is not zero.
        self.on_device(dtype, shape, |bytes| unsafe { allocate.call_unchecked((bytes,)) })
    }

    /// A tensor of zeros for work that comes later in the current stream's order. It does not wait.
    /// Fails with a `MemoryError` if there is no room.
    pub fn queued_zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.queued(dtype, shape, true)
    }

    /// Like [`Handle::queued_zeros`], and fails as that does, but costs less: the memory may hold
    /// what earlier tensors did.
    pub fn empty(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.queued(dtype, shape, false)
    }

    fn queued(&self, dtype: DType, shape: &[usize], cleared: bool) -> Result<Tensor> {
        // Main memory is always cleared at once, as Rust may read it without waiting for a stream.
        match self.methods()?.allocate_queued.as_ref().filter(|_| !self.device().is_cpu()) {
            // SAFETY: the size is not zero.
            Some(allocate) => self.on_device(dtype, shape, |bytes| unsafe {
                allocate.call_unchecked((bytes, cleared))
            }),
            None => self.zeros(dtype, shape),
        }
    }

    /// A tensor of zeros in main memory that the device can copy while the host goes on. Fails with
    /// a `MemoryError` if there is no room.
    pub fn pinned(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let method = &self.methods()?.allocate_pinned;
        // SAFETY: the size is not zero.
        let allocate = |bytes| unsafe { optional(method, (bytes,)) };
        let pinned =
            self.allocate(dtype, shape, Device::CPU, allocate, |it| it.free_pinned.as_ref())?;
        pinned.map_or_else(|| Tensor::zeros_of(dtype, shape), Ok)
    }

    fn on_device(
        &self,
        dtype: DType,
        shape: &[usize],
        allocate: impl FnOnce(usize) -> Result<Value>,
    ) -> Result<Tensor> {
        let device = self.device();
        let tensor = self.allocate(dtype, shape, device, allocate, |it| Some(&it.free))?;
        tensor.ok_or_else(|| {
            error!(MemoryError, "cannot allocate {dtype}{shape:?} on {device}: out of memory")
        })
    }

    /// `allocate` gets a size that is not zero. If it gives null, the result is `None`.
    fn allocate(
        &self,
        dtype: DType,
        shape: &[usize],
        device: Device,
        allocate: impl FnOnce(usize) -> Result<Value>,
        free: Pick,
    ) -> Result<Option<Tensor>> {
        let what = || format!("cannot allocate {dtype}{shape:?} on {device}");
        let len = shape.iter().try_fold(1_usize, |len, dim| len.checked_mul(*dim));
        let bytes = len.and_then(|len| dtype.bytes_for(len));
        // An empty tensor gets memory too, as on some devices null is no valid handle.
        let bytes = bytes.ok_or_else(|| error!(MemoryError, "{}: it is too large", what()))?.max(1);
        let data: *mut c_void = allocate(bytes).and_then(|data| data.get()).context(what)?;
        if data.is_null() {
            return Ok(None);
        }
        let owner = Allocation(self.clone(), free, data, bytes);
        // SAFETY: the memory is new and large enough, and is initialised if it is main memory.
        unsafe { Tensor::from_raw_parts(data, shape, None, dtype, device, owner) }.map(Some)
    }

    /// The statistics of the backend's pool by name, if it has one. Fails if the backend does.
    pub fn memory(&self) -> Result<BTreeMap<String, u64>> {
        // SAFETY: `Backend::memory` is a safe method.
        let stats: Option<_> = unsafe { optional(&self.methods()?.memory, ()) }?.get()?;
        Ok(stats.unwrap_or_default())
    }

    /// Waits for the device, and frees the pool's idle memory. Fails if the backend does.
    pub fn empty_cache(&self) -> Result<()> {
        // SAFETY: `Backend::empty_cache` is a safe method.
        unsafe { optional(&self.methods()?.empty_cache, ()) }.map(drop)
    }

    /// Says that another library may use a tensor on streams that the backend never sees. Its
    /// memory is then reused only after a wait for the whole device. Fails with a `ValueError` if
    /// the tensor is on another device.
    pub fn share(&self, tensor: &TensorRef) -> Result<()> {
        let device = self.device();
        ensure!(tensor.device() == device, ValueError, "{tensor:?} is not on {device}");
        // SAFETY: `Backend::share` is a safe method.
        unsafe { optional(&self.methods()?.share, (tensor.as_raw().data,)) }.map(drop)
    }
}
