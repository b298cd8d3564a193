//! Checks the outputs that a kernel has made itself.

use super::{Decisions, Matcher, Planner, Shape};
use crate::arguments::Arguments;
use crate::schema::Dim;
use crate::{Op, TensorMeta};
use opdock_core::{Result, Tensor, ensure};
use std::iter::zip;

impl Op {
    /// Gives the sizes that the data has decided. `returned` has an item for each output.
    pub(crate) fn check_returned(
        &self,
        arguments: &Arguments<'_>,
        planned: &Decisions,
        returned: &[Option<Tensor>],
    ) -> Result<Shape> {
        let (schema, values, mut sizes) = (self.schema(), arguments.values(), Shape::new());
        let Decisions { bindings, outputs, footprints, .. } = &mut Decisions::new();
        let mut planner = Planner {
            op: self,
            values,
            matcher: Matcher::new(schema, bindings),
            outputs,
            footprints,
        };
        planner.take_inputs(arguments)?;
        let all = zip(self.rules().outputs(), returned)
            .filter_map(|(rule, it)| Some((rule, it.as_ref()?)));
        for bound in schema.bounds() {
            planner.matcher.add_bound(bound)?;
            let mut axes = all
                .clone()
                .filter_map(|(rule, it)| rule.declared.split(it.shape()))
                .flat_map(|it| it.0);
            let size = axes.find(|(dim, _)| matches!(dim, Dim::Bounded(_, slot, _) | Dim::Named(_, slot) if *slot == bound.slot));
            let (size, limit) =
                (size.map_or(0, |it| *it.1), planner.matcher.bindings.dim(bound.slot).unwrap_or(0));
            let name = &schema.dim_names()[bound.slot];
            ensure!(
                size as i64 <= limit,
                RuntimeError,
                "{name} = {size} is past the bound {} = {limit}",
                bound.limit
            );
            planner.matcher.bindings.decide(bound.slot, size);
            sizes.push(size);
        }
        for (rule, tensor) in all {
            planner.matcher.add_tensor(rule, tensor)?;
        }
        // An `infer` function may have said more than the schema does.
        if self.declaration().infer.is_some() && sizes.is_empty() {
            for pair in zip(planned.describe_outputs(self, values), returned) {
                let (Some(TensorMeta { shape, dtype, .. }), Some(tensor)) = pair else { continue };
                ensure!(
                    (dtype, &*shape) == (tensor.dtype(), tensor.shape()),
                    RuntimeError,
                    "{tensor:?} must be {dtype}{shape:?}"
                );
            }
        }
        Ok(sizes)
    }
}
