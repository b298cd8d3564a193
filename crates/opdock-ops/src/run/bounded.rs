//! Outputs whose sizes the data decides.

use super::Run;
use crate::arguments::Arguments;
use crate::plan::{Bindings, Shape};
use crate::rules::TensorRule;
use crate::schema::join;
use opdock_core::{Context, Result, Tensor, TensorView, Value, abi, ensure, error};

impl Run<'_> {
    /// Fails during a capture: a replay would rerun the kernel, but not update the sizes.
    #[inline(never)]
    pub(super) fn check_not_captured(&self) -> Result<()> {
        ensure!(
            !self.executor().is_capturing(self.decisions.caller_device)?,
            RuntimeError,
            "it cannot be captured in a graph: the data decides its sizes, so it must wait for the device"
        );
        Ok(())
    }

    /// Checks the sizes that the kernel returned. They go to `wanted`, or else cut the outputs.
    #[inline(never)]
    pub(super) fn take_sizes(
        &self,
        answer: &Value,
        arguments: &mut Arguments<'_>,
        wanted: Option<&mut Vec<usize>>,
    ) -> Result<()> {
        let (schema, mut bindings) = (self.op.schema(), self.decisions.bindings.clone());
        let items = answer.items();
        let sizes = items.as_deref().unwrap_or(std::slice::from_ref(answer));
        let names = || join(schema.bounds().iter().map(|it| &schema.dim_names()[it.slot]), " and ");
        let are_integers = sizes.iter().all(|size| size.type_index() == abi::kTVMFFIInt);
        ensure!(
            are_integers && sizes.len() == schema.bounds().len(),
            RuntimeError,
            "its kernel must return {}, but returned {answer:?}",
            names()
        );
        let mut decided = Shape::new();
        for (bound, size) in schema.bounds().iter().zip(sizes) {
            let (name, limit) =
                (&schema.dim_names()[bound.slot], bindings.dim(bound.slot).unwrap_or(0));
            let size: i64 = size.get()?;
            ensure!(
                (0..=limit).contains(&size),
                RuntimeError,
                "its kernel returned {name} = {size}, which is not from 0 to the bound {} = {limit}",
                bound.limit
            );
            bindings.decide(bound.slot, size as usize);
            decided.push(size as usize);
        }
        if let Some(wanted) = wanted {
            wanted.extend(decided);
            return Ok(());
        }
        for rule in self.op.rules().outputs() {
            self.cut(rule, arguments, &bindings).context(|| self.op.quoted_name(rule.at))?;
        }
        Ok(())
    }

    /// Puts in place of an output the part of it that the kernel filled.
    fn cut(
        &self,
        rule: &TensorRule,
        arguments: &mut Arguments<'_>,
        bindings: &Bindings,
    ) -> Result<()> {
        let value = &arguments.values()[rule.at];
        let Some(whole) = value.as_tensor() else { return Ok(()) };
        let (bounds, mut cuts) = (self.op.schema().bounds(), Vec::new());
        let axes: Vec<usize> = (0..whole.shape().len()).collect();
        for (dim, &axis) in rule.declared.split(&axes).into_iter().flat_map(|(axes, _)| axes) {
            if bounds.iter().any(|bound| dim.slots().contains(&bound.slot)) {
                let size = bindings.size(dim).filter(|size| *size <= whole.shape()[axis]);
                let size = size.ok_or_else(|| error!(RuntimeError, "{dim} is past its bound"))?;
                cuts.push((axis, size));
            }
        }
        let is_whole = cuts.iter().all(|(axis, size)| whole.shape()[*axis] == *size);
        let part = match value.as_object() {
            _ if cuts.is_empty() => return Ok(()),
            Some(_) if is_whole => return Ok(()),
            // On a device the part stays a view, as there may be no backend to copy it.
            Some(_) if !whole.device().is_cpu() => {
                let whole: Tensor = { arguments.take(rule.at) }.get()?;
                cuts.into_iter().try_fold(whole, |it, (axis, size)| it.narrow(axis, ..size))?
            }
            // A copy is packed, and frees the memory that was allocated for the bound.
            _ => {
                let whole = TensorView::from(whole);
                let part =
                    cuts.into_iter().try_fold(whole, |it, (axis, size)| it.narrow(axis, ..size))?;
                self.copy_of(&part, part.device())?
            }
        };
        arguments.replace(rule.at, part.into());
        Ok(())
    }
}
