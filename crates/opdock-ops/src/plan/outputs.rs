//! Checks the outputs that a caller gives, and describes those that it does not.

use super::{Output, Planner, Shape};
use crate::rules::TensorRule;
use crate::schema::Arity;
use crate::{Executor, TensorMeta};
use opdock_core::{Context, Device, Result, Tensor, Value, abi, ensure, fail};

impl Planner<'_> {
    /// Returns the device that the call is on.
    #[inline(always)]
    pub(super) fn take_outputs(&mut self, executor: Option<&dyn Executor>) -> Result<Device> {
        for bound in self.op.schema().bounds() {
            self.matcher.add_bound(bound)?;
        }
        if self.op.declaration().infer.is_some() {
            return self.take_inferred_outputs(executor);
        }
        let (rules, mut has_all) = (self.op.rules().outputs(), true);
        for rule in rules {
            match self.values[rule.at].as_tensor() {
                Some(tensor) if rule.declared.arity == Arity::One || self.is_wanted(rule)? => {
                    self.take(rule, tensor)?;
                    self.matcher.check_settled(rule.at)?;
                }
                _ => has_all = false,
            }
        }
        let device = self.device(executor);
        if !has_all {
            self.describe_outputs(device)?;
        }
        Ok(device)
    }

    #[inline(always)]
    fn device(&self, executor: Option<&dyn Executor>) -> Device {
        self.matcher.device().or_else(|| executor?.device()).unwrap_or(Device::CPU)
    }

    /// Whether the call gives an output. Fails if what the caller passed for it is wrong.
    #[inline]
    fn is_wanted(&self, rule: &TensorRule) -> Result<bool> {
        let value = &self.values[rule.at];
        let is_asked_for = match value.type_index() {
            _ if value.is_none() => false,
            abi::kTVMFFIBool if rule.declared.arity == Arity::Optional => value.get()?,
            _ if value.as_tensor().is_some() => true,
            _ => return Err(self.op.not_a_tensor(rule.at, value)),
        };
        let Some(condition) = &rule.declared.condition else {
            return Ok(is_asked_for || rule.declared.arity == Arity::One);
        };
        let holds = condition.holds(&self.facts());
        ensure!(
            holds || !is_asked_for,
            ValueError,
            "it gives {} only if {condition}, but {}",
            self.op.quoted_name(rule.at),
            self.facts().explain(self.op.schema(), [condition].into_iter())
        );
        Ok(holds)
    }

    #[inline(never)]
    fn describe_outputs(&mut self, device: Device) -> Result<()> {
        let rules = self.op.rules();
        if rules.are_outputs_open {
            return rules.outputs().iter().try_for_each(|it| self.is_wanted(it).map(drop));
        }
        for rule @ TensorRule { at, declared, .. } in rules.outputs() {
            if self.values[*at].as_tensor().is_none() && self.is_wanted(rule)? {
                let mut shape = Shape::new();
                let dtype = self.matcher.output(*at, declared, &mut shape)?;
                let device = if declared.on_cpu { Device::CPU } else { device };
                self.outputs.push(Output { at: *at, dtype, device, shape });
            }
        }
        Ok(())
    }

    /// What the op's `infer` function says of each output that the call gives.
    fn ask_infer(&self) -> Result<Vec<(usize, Tensor)>> {
        let (schema, rules) = (self.op.schema(), self.op.rules());
        let mut inputs = self.values[..schema.inputs().len()].to_vec();
        for TensorRule { at, declared, .. } in rules.inputs() {
            let mut metas = self.values[*at].tensors().map(|(_, it)| TensorMeta::from(it));
            inputs[*at] = match declared.arity {
                Arity::Variadic => metas.collect::<Vec<_>>().into(),
                _ => metas.next().into(),
            };
        }
        let answer = self.op.declaration().infer.as_ref().map(|infer| infer.call(&inputs[..]));
        let metas: Vec<Option<TensorMeta>> = Value::from(answer.transpose()?)
            .get()
            .context(|| "its `infer` function must return a list of (shape, dtype, device)")?;
        let (wanted, given) = (schema.outputs().len(), metas.len());
        ensure!(
            given == wanted,
            ValueError,
            "its `infer` function describes {given} outputs, and the schema has {wanted}"
        );
        let mut described = Vec::new();
        for (rule, meta) in rules.outputs().iter().zip(metas) {
            let name = self.op.quoted_name(rule.at);
            match (self.is_wanted(rule)?, meta) {
                (true, Some(meta)) => described.push((rule.at, meta.prototype().context(|| name)?)),
                (true, None) => fail!(ValueError, "its `infer` function does not describe {name}"),
                (false, _) => {}
            }
        }
        Ok(described)
    }

    #[inline(never)]
    fn take_inferred_outputs(&mut self, executor: Option<&dyn Executor>) -> Result<Device> {
        let rules = self.op.rules();
        let described = self.ask_infer()?;
        let rule_at = |at: usize| &rules.outputs()[at - self.op.schema().inputs().len()];
        let mut matcher = self.matcher.reborrow();
        for (at, inferred) in &described {
            let declared = &rule_at(*at).declared;
            // `infer` may put an output on any device, unless the schema says the CPU.
            let placed =
                declared.on_cpu.then(|| matcher.match_device(*at, declared, inferred.device()));
            (placed.unwrap_or(Ok(())))
                .and_then(|()| matcher.add_tensor(rule_at(*at), inferred))
                .context(|| "its `infer` function contradicts the schema")?;
        }
        for (at, inferred) in &described {
            let (rule, dtype, device) = (rule_at(*at), inferred.dtype(), inferred.device());
            if !rule.declared.on_cpu {
                self.matcher.suggest_device(device, *at);
            }
            let Some(tensor) = self.values[*at].as_tensor() else {
                self.outputs.push(Output {
                    at: *at,
                    dtype,
                    device,
                    shape: inferred.shape().into(),
                });
                continue;
            };
            self.add_footprint(rule, tensor)?;
            ensure!(
                TensorMeta::from(tensor) == TensorMeta::from(&**inferred),
                ValueError,
                "{} is {tensor:?}, but must be {inferred:?}",
                self.op.quoted_name(*at)
            );
        }
        Ok(self.device(executor))
    }
}
