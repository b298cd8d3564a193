//! A kernel's scratch memory: new for each call, or the caller's own.

use super::Run;
use super::memory::why_not_writable;
use crate::arguments::Arguments;
use crate::declaration::MAX_ALIGNMENT;
use crate::layout::without_offset;
use opdock_core::abi::DLTensor;
use opdock_core::{Context, DType, Result, TensorRef, Value, ensure, error, fail};

impl Run<'_> {
    /// Allocates the workspace, or checks the caller's. Says whether the kernel takes it as it is.
    #[inline(never)]
    pub(super) fn provide_workspace(&self, arguments: &mut Arguments<'_>) -> Result<bool> {
        let (at, bytes) = (self.op.schema().params().len(), self.decisions.workspace_bytes);
        let value = &arguments.values()[at];
        if value.is_none() {
            let made = self.allocate(DType::U8, &[bytes], self.decisions.kernel_device);
            made.and_then(|it| arguments.replace_with_new(at, it)).context(|| "its workspace")?;
            return Ok(true);
        }
        let given = self.check_workspace(value, arguments, at).context(|| "`workspace`")?;
        Ok(self.is_as_declared(given))
    }

    fn is_as_declared(&self, workspace: &TensorRef) -> bool {
        workspace.len() == self.decisions.workspace_bytes && workspace.as_raw().byte_offset == 0
    }

    /// The start of a longer workspace, as a kernel may assume that it has the declared length.
    pub(super) fn declared_part_of_workspace(&self, values: &[Value]) -> Option<DLTensor> {
        static STRIDE: i64 = 1;
        let given = values.get(self.op.schema().params().len())?.as_tensor()?;
        let shape = (&raw const self.decisions.workspace_bytes).cast_mut().cast();
        let strides = (&raw const STRIDE).cast_mut();
        (!self.is_as_declared(given)).then(|| DLTensor { shape, strides, ..without_offset(given) })
    }

    fn check_workspace<'a>(
        &self,
        value: &'a Value,
        arguments: &Arguments<'_>,
        at: usize,
    ) -> Result<&'a TensorRef> {
        let (bytes, device) = (self.decisions.workspace_bytes, self.decisions.kernel_device);
        let given = value.as_tensor();
        let given = given
            .ok_or_else(|| error!(TypeError, "expected a tensor, got {}", value.type_name()))?;
        given.check_memory()?;
        ensure!(
            (given.dtype(), given.device(), given.shape().len()) == (DType::U8, device, 1)
                && given.is_contiguous()
                && given.len() >= bytes,
            ValueError,
            "it is {given:?}, but must be a contiguous uint8[{bytes}] or longer, on {device}"
        );
        let start = if device.has_addresses() {
            given.data_ptr().addr() % MAX_ALIGNMENT
        } else {
            given.as_raw().byte_offset as usize
        };
        ensure!(start == 0 || bytes == 0, ValueError, "it is not aligned to {MAX_ALIGNMENT} bytes");
        if let Some(reason) = why_not_writable(value, given, arguments.may_write(at)) {
            fail!(ValueError, "{reason}");
        }
        let overlaps =
            |at: &usize| arguments.values()[*at].tensors().any(|(_, it)| it.overlaps(given));
        match self.op.rules().tensors.iter().map(|rule| rule.at).find(overlaps) {
            Some(other) => fail!(ValueError, "it overlaps {}", self.op.quoted_name(other)),
            None => Ok(given),
        }
    }
}
