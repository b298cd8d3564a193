//! Outputs that come from a framework's allocator, once planning has described them.

use crate::Op;
use crate::arguments::Arguments;
use crate::plan::Output;
use crate::rules::TensorRule;
use opdock_core::{Arg, Context, DType, Device, Result, TensorRef, fail};

/// Gives the output with an index, a dtype, a shape and a device.
pub(crate) type Source<'s, 'a> = dyn FnMut(usize, DType, &[usize], Device) -> Result<Arg<'a>> + 's;

impl Op {
    /// Passes a tensor from `source` for each output that has none, and shows it to `note`.
    #[inline(always)]
    pub(crate) fn ask_for_outputs<'a>(
        &self,
        outputs: &[Output],
        arguments: &mut Arguments<'a>,
        source: &mut Source<'_, 'a>,
        mut note: impl FnMut(&TensorRule, &TensorRef) -> Result<()>,
    ) -> Result<()> {
        for Output { at, dtype, device, shape } in outputs {
            if arguments.values()[*at].as_tensor().is_some() {
                continue;
            }
            let (index, name) = (at - self.schema().inputs().len(), || self.quoted_name(*at));
            let arg = source(index, *dtype, shape, *device).context(name)?;
            let is_as_asked = |it: &&TensorRef| {
                (it.dtype(), it.device()) == (*dtype, *device)
                    && it.shape().iter().eq(shape)
                    && it.is_contiguous()
            };
            let Some(tensor) = arg.value().as_tensor().filter(is_as_asked) else {
                let (name, given) = (name(), arg.value());
                fail!(
                    RuntimeError,
                    "{name} must be a packed {dtype}{shape:?} on {device}, not {given:?}"
                )
            };
            note(&self.rules().outputs()[index], tensor)?;
            arguments.replace_with_arg(*at, arg);
        }
        Ok(())
    }
}
