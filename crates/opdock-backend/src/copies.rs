//! Copies to a device, from it and within it.

use crate::{Event, Handle, strided};
use opdock_core::internal::lock;
use opdock_core::{DType, Result, Tensor, TensorRef, TensorViewMut, ensure};
use std::sync::Mutex;

impl Handle {
    /// Copies between main memory and the device, or within either, in the current stream's order.
    /// Fails with a `ValueError` if the two differ in dtype or shape, or one is on another device,
    /// and if the backend fails.
    pub fn copy(&self, from: &TensorRef, to: &mut TensorViewMut<'_>) -> Result<()> {
        self.check_copy(from, to)?;
        // The target may be a Rust slice of bools, and `copy_from` checks each byte for that.
        if to.device().is_cpu() && to.dtype() == DType::BOOL {
            return to.copy_from(&*self.download(from)?);
        }
        self.copy_bytes(from, to)
    }

    /// A packed copy on the device. Fails as [`Handle::copy`] does, or if there is no room.
    pub fn upload(&self, tensor: &TensorRef) -> Result<Tensor> {
        self.copy_into(self.empty(tensor.dtype(), tensor.shape())?, tensor)
    }

    /// A packed copy in main memory. Fails as [`Handle::copy`] does, or if there is no room.
    pub fn download(&self, tensor: &TensorRef) -> Result<Tensor> {
        self.copy_into(Tensor::zeros_of(tensor.dtype(), tensor.shape())?, tensor)
    }

    fn copy_into(&self, mut copy: Tensor, tensor: &TensorRef) -> Result<Tensor> {
        self.check_copy(tensor, &copy)?;
        self.copy_bytes(tensor, &mut copy.view_mut()?)?;
        Ok(copy)
    }

    fn check_copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()> {
        let alike = from.dtype() == to.dtype() && from.shape() == to.shape();
        ensure!(alike, ValueError, "cannot copy {from:?} into {to:?}");
        for tensor in [from, to] {
            ensure!(
                tensor.device().is_cpu() || tensor.device() == self.device(),
                ValueError,
                "{tensor:?} is on the wrong device: this backend drives {}",
                self.device()
            );
            tensor.check_memory()?;
        }
        Ok(())
    }

    /// Like [`Handle::copy`], for tensors that have been checked.
    fn copy_bytes(&self, from: &TensorRef, to: &mut TensorViewMut<'_>) -> Result<()> {
        let on_cpu = (from.device().is_cpu(), to.device().is_cpu());
        match (on_cpu, from.is_contiguous() && to.is_contiguous()) {
            _ if from.is_empty() => Ok(()),
            ((true, true), is_packed) if !is_packed || !self.device().is_cpu() => {
                to.copy_from(from)
            }
            // SAFETY: both have been checked, and an exclusive view overlaps no shared one.
            (_, true) => unsafe { self.methods()?.copy.call_unchecked((from, &*to)) }.map(drop),
            ((false, false), _) => strided::copy(self, from, None, to),
            ((true, _), _) if !from.is_contiguous() => self.copy_bytes(&*from.to_contiguous()?, to),
            ((_, true), _) if from.is_contiguous() => to.copy_from(&*self.download(from)?),
            // The one that is strided is on the device.
            _ => self.copy_bytes(&*self.upload(from)?, to),
        }
    }

    /// Writes each element of `after` that differs from `before`, and leaves the others to whoever
    /// else is writing them.
    #[doc(hidden)]
    pub fn write_changes(
        &self,
        before: &TensorRef,
        after: &TensorRef,
        to: &mut TensorViewMut<'_>,
    ) -> Result<()> {
        self.check_copy(before, to).and_then(|()| self.check_copy(after, to))?;
        if [before, after, to].iter().all(|it| !it.device().is_cpu())
            && !to.is_empty()
            && strided::is_supported(self)
        {
            return strided::copy(self, after, Some(before), to);
        }
        // The device's memory is copied whole, so two of these must not interleave.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _alone = lock(&ONE_AT_A_TIME);
        let mut current = self.download(to)?;
        current.view_mut()?.write_changes(&*self.download(before)?, &*self.download(after)?)?;
        self.copy_bytes(&current, to)
    }

    /// Starts to copy a packed tensor in main memory to the device. The thread goes on meanwhile if
    /// that tensor is [pinned](Handle::pinned). Fails as [`Handle::copy`] does, if either tensor is
    /// not packed, and during a capture.
    pub fn start_upload(&self, host: Tensor, to: &mut TensorViewMut<'_>) -> Result<Transfer> {
        if to.device().is_cpu() {
            // The target may be a Rust slice of bools.
            host.check_bools()?;
        }
        // SAFETY: the transfer keeps the host's tensor, and the view may be written.
        let event = unsafe { self.start_copy(&host, to, &host) }?;
        Ok(Transfer { host: Some(host), event })
    }

    /// Starts to copy from the device into a packed tensor in main memory, which nothing else uses.
    /// The thread goes on meanwhile if that tensor is [pinned](Handle::pinned). Fails as
    /// [`Handle::start_upload`] does, and if `host` is shared or read-only.
    pub fn start_download(&self, from: &TensorRef, mut host: Tensor) -> Result<Transfer> {
        host.view_mut()?;
        // SAFETY: the transfer keeps the host's tensor, which is exclusive.
        let event = unsafe { self.start_copy(from, &host, &host) }?;
        Ok(Transfer { host: Some(host), event })
    }

    /// # Safety
    /// `to` may be written. `host` is one of the two, and is left alone until the event.
    unsafe fn start_copy(&self, from: &TensorRef, to: &TensorRef, host: &Tensor) -> Result<Event> {
        self.check_copy(from, to)?;
        let is_across = [from, to].iter().any(|it| it.device() == self.device());
        ensure!(
            host.device().is_cpu() && is_across && from.is_contiguous() && to.is_contiguous(),
            ValueError,
            "a transfer is between packed tensors in main memory and on {}, not {from:?} and {to:?}",
            self.device()
        );
        ensure!(!self.is_capturing()?, RuntimeError, "a transfer cannot be captured in a graph");
        let methods = self.methods()?;
        if !from.is_empty() {
            // SAFETY: both have been checked, and a writable target is apart from the source.
            unsafe {
                methods.start_copy.as_ref().unwrap_or(&methods.copy).call_unchecked((from, to))
            }?;
        }
        self.record().inspect_err(|_| _ = self.synchronize())
    }
}

/// A copy that is under way, with its tensor in main memory. Dropping it waits for the copy.
#[derive(Debug)]
#[must_use = "dropping a transfer waits for it"]
pub struct Transfer {
    host: Option<Tensor>,
    event: Event,
}

impl Transfer {
    /// The end of the copy.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Waits for the copy, and gives back the tensor in main memory. Fails if the backend does.
    pub fn finish(mut self) -> Result<Tensor> {
        self.event.synchronize()?;
        self.host.take().ok_or_else(|| "the transfer has finished already".into())
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if self.host.is_some() && self.event.synchronize().is_err() {
            // The device may still be using the memory, so it is leaked.
            std::mem::forget(self.host.take());
        }
    }
}
