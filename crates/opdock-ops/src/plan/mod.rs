//! Planning: all that can be checked and decided of a call without its data.

mod bindings;
mod choice;
mod footprints;
mod matching;
mod outputs;
mod returned;

pub(crate) use bindings::Bindings;
pub(crate) use footprints::Footprint;
pub(crate) use matching::{Shape, unchecked};

use crate::arguments::Arguments;
use crate::rules::TensorRule;
use crate::schema::{Arity, ScalarType};
use crate::{Executor, Op, TensorMeta};
use bindings::CallFacts;
use footprints::Footprints;
use matching::Matcher;
use opdock_core::{Array, Context, DType, Device, Error, Result, TensorRef, Value, error, fail};
use smallvec::SmallVec;

/// What planning leaves for running. For an ordinary call it needs no heap.
pub(crate) struct Decisions {
    pub(crate) bindings: Bindings,
    /// Where the caller's tensors are, and where the kernel runs. They differ in a fallback.
    pub(crate) caller_device: Device,
    pub(crate) kernel_device: Device,
    /// The kernel's position among the op's.
    pub(crate) kernel: usize,
    /// The outputs to allocate, unless the caller gives them.
    pub(crate) outputs: SmallVec<[Output; 2]>,
    pub(crate) workspace_bytes: usize,
    pub(crate) footprints: Footprints,
}

pub(crate) struct Output {
    /// Its position in the schema.
    pub(crate) at: usize,
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) shape: Shape,
}

impl Decisions {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            bindings: Bindings::new(),
            caller_device: Device::CPU,
            kernel_device: Device::CPU,
            kernel: 0,
            outputs: SmallVec::new(),
            workspace_bytes: 0,
            footprints: Footprints::new(),
        }
    }

    /// Each output, whether it is to be allocated or among `values`.
    pub(crate) fn describe_outputs(&self, op: &Op, values: &[Value]) -> Vec<Option<TensorMeta>> {
        let describe = |rule: &TensorRule| match self.outputs.iter().find(|it| it.at == rule.at) {
            Some(Output { dtype, device, shape, .. }) => {
                Some(TensorMeta { shape: shape.to_vec(), dtype: *dtype, device: *device })
            }
            None => values.get(rule.at)?.as_tensor().map(TensorMeta::from),
        };
        op.rules().outputs().iter().map(describe).collect()
    }
}

/// The state of one call's checks.
struct Planner<'a> {
    op: &'a Op,
    values: &'a [Value],
    matcher: Matcher<'a>,
    outputs: &'a mut SmallVec<[Output; 2]>,
    footprints: &'a mut Footprints,
}

impl Op {
    /// Checks a call and picks its kernel. The parameters are left as the kernel takes them.
    #[inline(always)]
    pub(crate) fn decide<'a>(
        &'a self,
        arguments: &mut Arguments<'a>,
        executor: Option<&dyn Executor>,
        decisions: &mut Decisions,
    ) -> Result<()> {
        self.check(arguments, executor, decisions)?;
        self.choose_kernel(arguments.values(), executor, decisions)
    }

    /// The part of planning that needs no kernel.
    #[inline(always)]
    pub(crate) fn check<'a>(
        &'a self,
        arguments: &mut Arguments<'a>,
        executor: Option<&dyn Executor>,
        decisions: &mut Decisions,
    ) -> Result<()> {
        self.convert_parameters(arguments)?;
        let Decisions { bindings, outputs, footprints, .. } = decisions;
        let mut planner = Planner {
            op: self,
            values: arguments.values(),
            matcher: Matcher::new(self.schema(), bindings),
            outputs,
            footprints,
        };
        planner.take_inputs(arguments)?;
        decisions.caller_device = planner.take_outputs(executor)?;
        decisions.workspace_bytes = planner.workspace_bytes()?;
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn convert_parameters<'a>(&'a self, arguments: &mut Arguments<'a>) -> Result<()> {
        for parameter in &self.rules().parameters {
            let at = parameter.at;
            if !arguments.is_given(at) {
                arguments.lend(at, parameter.default.as_ref().ok_or_else(|| self.missing(at))?);
            } else if !parameter.is_exact(&arguments.values()[at]) {
                let converted = parameter.convert(&arguments.values()[at]);
                arguments.replace(at, converted.context(|| self.quoted_name(at))?);
            }
        }
        Ok(())
    }

    #[cold]
    pub(crate) fn missing(&self, at: usize) -> Error {
        error!(TypeError, "{} is missing", self.quoted_name(at))
    }

    #[cold]
    fn not_a_tensor(&self, at: usize, value: &Value) -> Error {
        error!(TypeError, "{} must be a tensor, not {}", self.quoted_name(at), value.type_name())
    }
}

impl<'a> Planner<'a> {
    fn facts(&self) -> CallFacts<'_> {
        CallFacts { bindings: self.matcher.bindings, values: self.values }
    }

    #[inline(always)]
    fn take_inputs(&mut self, arguments: &Arguments<'_>) -> Result<()> {
        let (rules, values) = (self.op.rules(), self.values);
        for it in &rules.parameters {
            self.matcher.add_parameter(it.at, &it.declared, &values[it.at])?;
        }
        for rule in rules.inputs() {
            match values[rule.at].as_tensor() {
                Some(tensor) if rule.declared.arity != Arity::Variadic => {
                    self.take(rule, tensor)?
                }
                _ => self.take_none_or_many(rule, arguments.is_given(rule.at))?,
            }
        }
        self.matcher.settle(|| {
            rules
                .inputs()
                .iter()
                .flat_map(|rule| values[rule.at].tensors().map(move |(_, tensor)| (rule, tensor)))
        })?;
        if self.matcher.device().is_none() {
            self.take_device_parameter();
        }
        if self.op.schema().constraints().is_empty() { Ok(()) } else { self.check_constraints() }
    }

    #[inline(always)]
    fn take(&mut self, rule: &TensorRule, tensor: &'a TensorRef) -> Result<()> {
        self.add_footprint(rule, tensor)?;
        self.matcher.match_device(rule.at, &rule.declared, tensor.device())?;
        self.matcher.add_tensor(rule, tensor)
    }

    /// This comes before the other checks of a tensor, as it refuses a malformed shape.
    #[inline(always)]
    fn add_footprint(&mut self, rule: &TensorRule, tensor: &TensorRef) -> Result<()> {
        self.footprints.add(rule, tensor).context(|| self.op.quoted_name(rule.at))
    }

    #[inline(never)]
    fn take_none_or_many(&mut self, rule: &TensorRule, is_given: bool) -> Result<()> {
        let (op, value) = (self.op, &self.values[rule.at]);
        let items = match (rule.declared.arity, value.downcast_ref::<Array>()) {
            (Arity::Optional, _) if value.is_none() => return Ok(()),
            _ if !is_given => return Err(op.missing(rule.at)),
            (Arity::Variadic, Some(items)) => items,
            (Arity::Variadic, None) => fail!(
                TypeError,
                "{} must be an array of tensors, not {}",
                op.quoted_name(rule.at),
                value.type_name()
            ),
            _ => return Err(op.not_a_tensor(rule.at, value)),
        };
        self.footprints.give_up();
        for item in items.iter() {
            self.take(rule, item.as_tensor().ok_or_else(|| op.not_a_tensor(rule.at, item))?)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn take_device_parameter(&mut self) {
        for parameter in &self.op.rules().parameters {
            let value = &self.values[parameter.at];
            if parameter.declared.item == ScalarType::Device
                && !parameter.declared.is_list
                && !value.is_none()
                && let Ok(device) = value.get()
            {
                self.matcher.suggest_device(device, parameter.at);
            }
        }
    }

    #[inline(never)]
    fn check_constraints(&self) -> Result<()> {
        let (schema, facts) = (self.op.schema(), self.facts());
        let Some(unmet) = schema.constraints().iter().find(|it| !it.allows(&facts)) else {
            return Ok(());
        };
        fail!(ValueError, "it needs {unmet}, but {}", facts.explain(schema, [unmet].into_iter()))
    }

    #[inline(always)]
    fn workspace_bytes(&self) -> Result<usize> {
        let Some(size) = &self.op.rules().workspace else { return Ok(0) };
        let bytes =
            self.matcher.valid_size(size, || "its workspace would have a length".to_owned())?;
        bytes.ok_or_else(|| unchecked("the size", "workspace"))
    }
}
