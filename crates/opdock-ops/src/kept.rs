//! A plan that a host keeps, and runs on new data.

use crate::arguments::Arguments;
use crate::layout::Fingerprint;
use crate::plan::{Decisions, Output};
use crate::run::Run;
use crate::schema::{Arity, join};
use crate::state::State;
use crate::{Executor, Op, Target, TensorMeta, layout};
use opdock_core::{Array, Context, Device, Result, Tensor, TensorRef, Value, ensure, fail};
use std::fmt;
use std::sync::Arc;

/// A call that has been checked as far as it can be without data: its parameters, and its tensors'
/// shapes, dtypes, devices and strides. Any number of threads may run it on tensors like those.
///
/// ```no_run
/// # use opdock_core::Tensor;
/// # let (x, weight) = (Tensor::zeros::<f32>(&[2, 8])?, Tensor::zeros::<f32>(&[8])?);
/// let plan = opdock_ops::get("nn.rms_norm")?.plan((&x, &weight, 1e-5))?;
/// let mut y = Tensor::zeros::<f32>(&[2, 8])?;
/// plan.run_into((&x, &weight), (&mut y,))?;
/// # Ok::<(), opdock_core::Error>(())
/// ```
pub struct Plan {
    pub(crate) op: Op,
    decisions: Decisions,
    pub(crate) params: Vec<(usize, Value)>,
    prototypes: Vec<Prototype>,
    pub(crate) state: Option<Arc<State>>,
    /// The device of the backend that it was made on.
    backend_device: Option<Device>,
    copies: Vec<usize>,
}

/// The layout that the plan was made for, at one of the schema's tensors.
struct Prototype {
    at: usize,
    /// A tensor without data, an array of them, or none.
    planned: Value,
    fingerprint: Option<Fingerprint>,
}

impl Plan {
    /// The tensors among the arguments have no data.
    pub(crate) fn new<'a>(
        op: &'a Op,
        arguments: &mut Arguments<'a>,
        executor: Option<&dyn Executor>,
        state: Option<&Arc<State>>,
    ) -> Result<Self> {
        // A run may give each output or leave it out, so the plan must be ready for both.
        let mut allocating = Decisions::new();
        op.check(arguments, executor, &mut allocating)?;
        for Output { at, dtype, device, shape } in &allocating.outputs {
            arguments.replace(*at, Tensor::without_data(shape, None, *dtype, *device)?.into());
        }
        let mut decisions = Decisions::new();
        op.decide(arguments, executor, &mut decisions)?;
        let (rules, values) = (op.rules(), arguments.values());
        let output = |at: usize| {
            let it = values[at].as_tensor()?;
            Some(Output { at, dtype: it.dtype(), device: it.device(), shape: it.shape().into() })
        };
        decisions.outputs = rules.outputs().iter().filter_map(|rule| output(rule.at)).collect();

        let (run, mut copies) =
            (Run { op, decisions: &decisions, executor, state: None }, Vec::new());
        for rule in &rules.tensors {
            let needs = values[rule.at].tensors().map(|(_, tensor)| run.needs_copy(rule, tensor));
            copies.extend(needs.collect::<Result<Vec<_>>>()?.contains(&true).then_some(rule.at));
        }
        let kept = |at: usize| (at, values[at].clone());
        // `false` for an optional output is kept as none.
        let prototype = |at: usize| Prototype {
            at,
            planned: values[at].as_object().cloned().into(),
            fingerprint: values[at].as_tensor().and_then(Fingerprint::of),
        };
        Ok(Self {
            op: op.clone(),
            params: rules.parameters.iter().map(|parameter| kept(parameter.at)).collect(),
            prototypes: rules.tensors.iter().map(|rule| prototype(rule.at)).collect(),
            state: match state {
                Some(state) => Some(state.clone()),
                None => State::set_up(op, values)?.map(Arc::new),
            },
            backend_device: executor.and_then(Executor::device),
            decisions,
            copies,
        })
    }

    /// The op.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// The target of the kernel that it runs.
    pub fn target(&self) -> &Target {
        &self.op.declaration().kernels[self.decisions.kernel].0
    }

    /// Each output, at its bound if the data decides its size. An optional one may be `None`.
    pub fn outputs(&self) -> Vec<Option<TensorMeta>> {
        self.decisions.describe_outputs(&self.op, &[])
    }

    /// The bytes of scratch memory that a run needs.
    pub fn workspace_bytes(&self) -> usize {
        self.decisions.workspace_bytes
    }

    /// The names of the tensors that each run copies, for their strides or their device. A run
    /// also copies one whose address is not aligned, unless the op is [`Op::without_copies`].
    pub fn copies(&self) -> Vec<&str> {
        self.copies.iter().map(|at| self.op.schema().params()[*at].name.as_str()).collect()
    }

    /// The plan's decisions. Fails unless the arguments and the backend are like the planned ones.
    #[inline(always)]
    pub(crate) fn decisions_for(
        &self,
        arguments: &Arguments<'_>,
        executor: Option<&dyn Executor>,
    ) -> Result<&Decisions> {
        if self.backend_device.is_some() || executor.is_some() {
            self.check_backend(executor)?;
        }
        let values = arguments.values();
        for Prototype { at, planned, fingerprint } in &self.prototypes {
            match (values[*at].as_tensor(), fingerprint) {
                (Some(tensor), Some(fingerprint)) if fingerprint.matches(tensor) => {}
                _ => self.check_unlike(*at, planned, arguments)?,
            }
        }
        Ok(&self.decisions)
    }

    #[inline(never)]
    fn check_backend(&self, executor: Option<&dyn Executor>) -> Result<()> {
        match (self.backend_device, executor.and_then(Executor::device)) {
            (Some(planned), None) => fail!(
                ValueError,
                "the plan was made on a backend for {planned}: run it with `invoke().on(&backend)`"
            ),
            (_, Some(device)) if device != self.decisions.caller_device => fail!(
                ValueError,
                "the plan is for {}, but the backend runs on {device}",
                self.decisions.caller_device
            ),
            _ => Ok(()),
        }
    }

    /// The slow comparison, for an argument that is not one tensor with the planned fingerprint.
    #[inline(never)]
    fn check_unlike(&self, at: usize, planned: &Value, arguments: &Arguments<'_>) -> Result<()> {
        let (schema, value) = (self.op.schema(), &arguments.values()[at]);
        let is_optional =
            schema.params()[at].tensor().is_some_and(|it| it.arity == Arity::Optional);
        if value.is_none() && (planned.is_none() || at >= schema.inputs().len()) {
            return Ok(());
        } else if !arguments.is_given(at) && !is_optional {
            return Err(self.op.missing(at));
        } else if value.as_object().is_none() && value.as_tensor().is_none() && !value.is_none() {
            let name = self.op.quoted_name(at);
            fail!(TypeError, "{name} is {value:?}, but a plan's run takes only the tensors");
        }
        for (_, tensor) in value.tensors() {
            layout::packed_bytes(tensor).context(|| self.op.quoted_name(at))?;
        }
        let count = |value: &Value| value.downcast_ref::<Array>().map(|array| array.len());
        let mut pairs = value.tensors().zip(planned.tensors());
        ensure!(
            !planned.is_none()
                && count(value) == count(planned)
                && value.tensors().count() == planned.tensors().count()
                && pairs.all(|((_, tensor), (_, planned))| layout::is_equivalent(tensor, planned)),
            ValueError,
            "{} is {}, but the plan was made for {}",
            self.op.quoted_name(at),
            describe(value),
            describe(planned)
        );
        Ok(())
    }
}

fn describe(value: &Value) -> String {
    let tensor = |tensor: &TensorRef| match tensor.is_contiguous() {
        true => format!("{tensor:?}"),
        false => format!("{tensor:?} with strides {:?}", tensor.strides()),
    };
    match (value.as_tensor(), value.downcast_ref::<Array>()) {
        (Some(one), _) => tensor(one),
        (_, Some(_)) => format!("[{}]", join(value.tensors().map(|(_, it)| tensor(it)), ", ")),
        _ => format!("{value:?}"),
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct(self.op.name()))
            .field("kernel", &format_args!("{}", self.target()))
            .field("outputs", &self.outputs())
            .field("workspace_bytes", &self.workspace_bytes())
            .field("copies", &self.copies())
            .finish()
    }
}
