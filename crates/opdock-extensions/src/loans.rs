//! The memory that one call lends to an extension, and that which it gets back.

use crate::operator::place_of;
use crate::{Provider, stand_in};
use opdock_core::{Array, Device, Result, Tensor, TensorRef, TensorViewMut, Value, ensure, error};
use opdock_torch_abi::{Elements, TorchTensor, ask};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

pub(crate) struct Loans<'a> {
    pub(crate) provider: &'static Provider,
    /// The name of the argument that is being passed.
    pub(crate) argument: &'a str,
    lent: SmallVec<[Loan<'a>; 8]>,
    /// Keeps alive the items of each list argument that had to be copied into an `Array`.
    arrays: Vec<Array>,
    received: SmallVec<[Tensor; 2]>,
}

struct Loan<'a> {
    argument: &'a str,
    given: &'a TensorRef,
    /// What keeps the lent memory alive, which a mere view lacks. The extension's handles share it.
    owner: Arc<Option<Tensor>>,
    /// The owner is a copy, which must be brought back.
    is_written_copy: bool,
}

fn addresses(tensor: &TensorRef) -> Range<usize> {
    let (start, span) = (tensor.as_raw().data.addr(), tensor.span());
    start.wrapping_add_signed(span.start)..start.wrapping_add_signed(span.end)
}

fn packed_copy(tensor: &TensorRef) -> Result<Tensor> {
    match tensor.device() {
        device if device.is_cpu() => tensor.to_contiguous(),
        device => stand_in::backend(device)?.upload(tensor),
    }
}

/// Whether it has negative strides or misaligned elements, which PyTorch's tensors cannot have.
fn is_beyond_pytorch(tensor: &TensorRef) -> bool {
    let is_reversed = |(size, stride): (&usize, &isize)| *size > 1 && *stride < 0;
    !tensor.is_empty()
        && (!tensor.data_ptr().addr().is_multiple_of(tensor.dtype().size())
            || tensor.shape().iter().zip(tensor.strides().iter()).any(is_reversed))
}

unsafe extern "C" fn release(_data: *mut c_void, owner: *mut c_void) {
    // SAFETY: `lend` gave one reference as the context, and a deleter runs once.
    drop(unsafe { Arc::from_raw(owner.cast::<Option<Tensor>>()) });
}

impl<'a> Loans<'a> {
    pub(crate) fn new(provider: &'static Provider) -> Self {
        let (argument, lent, arrays, received) = Default::default();
        Self { provider, argument, lent, arrays, received }
    }

    pub(crate) fn device(&self) -> Option<Device> {
        place_of(self.lent.iter().map(|loan| loan.given.device()))
    }

    /// # Safety
    /// The items may belong to `self`, so nothing that borrows from them outlives it.
    pub(crate) unsafe fn items_of(&mut self, list: &'a Value) -> Result<&'a [Value]> {
        if let Some(array) = list.downcast_ref::<Array>() {
            return Ok(array);
        }
        let items: Vec<Value> = list.get()?;
        let array = Array::try_new(&items)?;
        let items = std::ptr::from_ref::<[Value]>(&array);
        self.arrays.push(array);
        // SAFETY: an array never changes, and the caller uses its items only while `self` holds it.
        Ok(unsafe { &*items })
    }

    /// None becomes a tensor that is not defined, as it does in PyTorch.
    pub(crate) fn lend(&mut self, value: &'a Value, is_written: bool) -> Result<TorchTensor> {
        let torch = &self.provider.torch;
        if value.is_none() {
            // SAFETY: the handle is new.
            return unsafe {
                Ok(TorchTensor::adopt(torch, ask!(torch, aoti_torch_new_uninitialized_tensor())?))
            };
        }
        let given = value
            .as_tensor()
            .ok_or_else(|| error!(TypeError, "expected a tensor, got {}", value.type_name()))?;
        let (dtype, (kind, index)) =
            (torch.number_of(given.dtype())?, torch.numbers_of(given.device())?);
        given.check_memory()?;
        given.check_bools()?;
        let object = value.downcast_ref::<Tensor>();
        if is_written {
            ensure!(
                !object.is_some_and(Tensor::is_read_only),
                ValueError,
                "it is written, but is read-only"
            );
            ensure!(
                !given.overlaps_itself(),
                ValueError,
                "it is written, but its elements overlap each other"
            );
        }
        let copy = is_beyond_pytorch(given).then(|| packed_copy(given)).transpose()?;
        let is_written_copy = is_written && copy.is_some();
        let owner = Arc::new(copy.or_else(|| object.cloned()));
        let lent = owner.as_deref().unwrap_or(given);
        let strides: SmallVec<[isize; 8]> =
            lent.strides().iter().map(|it| it.saturating_abs()).collect();
        let (shape, context) = (lent.shape(), Arc::into_raw(owner.clone()).cast_mut().cast());
        let (mut handle, layout, none) = (std::ptr::null_mut(), torch.strided, std::ptr::null());
        // SAFETY: the layout has been checked. The memory outlives the handle, or `end` fails the call.
        let status = unsafe {
            (self.provider.from_blob)(
                lent.data_ptr(),
                shape.len() as i64,
                shape.as_ptr(),
                strides.as_ptr(),
                0,
                dtype,
                kind,
                index,
                &mut handle,
                layout,
                none,
                0,
                release,
                context,
            )
        };
        ensure!(status == 0, RuntimeError, "{}", torch.failure("torch_from_blob").message());
        self.lent.push(Loan { argument: self.argument, given, owner, is_written_copy });
        // SAFETY: the handle is new.
        Ok(unsafe { TorchTensor::adopt(torch, handle) })
    }

    /// Wraps a result. It is writable only if it shares its memory with no other tensor.
    pub(crate) fn receive(
        &mut self,
        result: TorchTensor,
        is_alias: bool,
    ) -> Result<Option<Tensor>> {
        let Some(Elements { data, shape, strides, dtype, device }) = result.elements(false)? else {
            return Ok(None);
        };
        let (shape, strides) = (SmallVec::<[_; 8]>::from(shape), SmallVec::<[_; 8]>::from(strides));
        if shape.contains(&0) {
            let data = std::ptr::dangling_mut::<u128>().cast();
            // SAFETY: it has no elements. It must not keep an argument that it may be a view of.
            return unsafe { Tensor::from_raw_parts(data, &shape, None, dtype, device, ()) }
                .map(Some);
        }
        // SAFETY: the handle keeps the memory. It is given out as shared below, unless it is new.
        let tensor =
            unsafe { Tensor::from_raw_parts(data, &shape, Some(&strides), dtype, device, result) }?;
        let is_within = |lent: &TensorRef| addresses(lent).contains(&data.addr());
        let source = self.lent.iter().find(|it| is_within(it.owner.as_deref().unwrap_or(it.given)));
        // SAFETY: the layout is the tensor's own.
        let shared = |tensor: Tensor| unsafe { tensor.with_layout(&tensor) };
        let tensor = match source.map(|it| &*it.owner) {
            Some(None) => packed_copy(&tensor)?,
            Some(Some(owner)) if owner.is_read_only() => shared(tensor).into_read_only(),
            Some(_) => shared(tensor),
            None if self.received.iter().any(|earlier| earlier.overlaps(&tensor)) => {
                packed_copy(&tensor)?
            }
            None if is_alias => shared(tensor),
            None => tensor,
        };
        self.received.push(tensor.clone());
        Ok(Some(tensor))
    }

    /// Copies back what was written to copies. Fails if the extension has kept a borrowed view.
    ///
    /// # Safety
    /// The caller may write each tensor that was lent with `is_written`.
    pub(crate) unsafe fn end(&self) -> Result<()> {
        for Loan { argument, given, owner, is_written_copy } in &self.lent {
            let is_kept = owner.is_none() && Arc::strong_count(owner) > 1;
            ensure!(
                !is_kept,
                RuntimeError,
                "it has kept `{argument}`, which is only a view: pass a `Tensor`"
            );
            if let Some(copy) = owner.as_deref().filter(|_| *is_written_copy) {
                // SAFETY: the caller may write what was lent for writing, and the kernel has ended.
                let mut target = unsafe { TensorViewMut::from_ref(given) }?;
                match copy.device() {
                    device if device.is_cpu() => target.copy_from(copy),
                    device => stand_in::backend(device)?.copy(copy, &mut target),
                }?;
            }
        }
        Ok(())
    }
}
