//! Gradients through an op's backward op. A gradient that it does not give is an error, never zero.

use crate::argument::{Argument, Kind};
use crate::graph::{Backward, attach, untracked};
use crate::run::{Arguments, Outputs, run};
use candle_core::{Error, Result, Tensor};
use opdock::ops::schema::{Arity, Param};
use opdock::ops::{self, Op, value_of};
use opdock::{Value, ensure, error};

fn is_tracked(tensor: &Tensor) -> bool {
    tensor.track_op() && tensor.dtype().is_float()
}

/// Runs the op, and puts it in candle's graph if any of its inputs is.
#[inline]
pub(crate) fn call(op: &Op, arguments: &[(usize, Argument<'_>)]) -> Result<Outputs<Tensor>> {
    if arguments.iter().any(|(_, it)| it.tensors().iter().any(is_tracked)) {
        return call_tracked(op, arguments);
    }
    let results = run(op, arguments).map_err(Error::wrap)?;
    Ok(results.into_iter().map(|it| it.map(untracked)).collect())
}

#[inline(never)]
fn call_tracked(op: &Op, arguments: &[(usize, Argument<'_>)]) -> Result<Outputs<Tensor>> {
    if let Some(Param { name, .. }) = op.schema().inputs().iter().find(|it| it.is_written()) {
        let cure = "detach each of its inputs, gradients too";
        return Err(Error::wrap(error!(
            RuntimeError,
            "{} has no gradient, as it writes `{name}`: {cure}",
            op.name()
        )));
    }
    let saved = |(at, Argument(argument)): &(usize, Argument<'_>)| match argument {
        Kind::One(tensor) => (*at, Saved::One((*tensor).clone())),
        Kind::Many(tensors) => (*at, Saved::Many(tensors.to_vec())),
        Kind::Plain(value) => (*at, Saved::Plain(value.clone())),
    };
    let formula = Formula {
        op: op.clone(),
        backward: backward_of(op),
        saved: arguments.iter().map(saved).collect(),
    };
    let results = run(op, arguments).map_err(Error::wrap)?;
    let tracked: Vec<&Tensor> =
        arguments.iter().flat_map(|(_, it)| it.tensors()).filter(|it| is_tracked(it)).collect();
    attach(&tracked, results.into_iter(), formula).map(Outputs::from_vec)
}

/// The op's backward op. Fails if the op's build was replaced, as the name would find another's.
fn backward_of(op: &Op) -> opdock::Result<Op> {
    let (name, backward) = (op.name(), op.backward());
    let is_current = op.declaration().backward.is_none() || ops::find(op.id()).is_some();
    ensure!(is_current, LookupError, "{name} has no gradient, as its build is no longer installed");
    backward?.ok_or_else(|| {
        error!(RuntimeError, "{name} has no gradient, as it declares no `backward` op")
    })
}

#[derive(Clone)]
enum Saved {
    One(Tensor),
    Many(Vec<Tensor>),
    Plain(Value),
}

impl Saved {
    fn argument(&self) -> Argument<'_> {
        match self {
            Self::One(tensor) => tensor.into(),
            Self::Many(tensors) => tensors.into(),
            Self::Plain(value) => value.clone().into(),
        }
    }

    fn copied(&self) -> Result<Self> {
        Ok(match self {
            Self::One(tensor) => Self::One(tensor.force_contiguous()?),
            Self::Many(tensors) => {
                Self::Many(tensors.iter().map(Tensor::force_contiguous).collect::<Result<_>>()?)
            }
            Self::Plain(_) => self.clone(),
        })
    }
}

struct Formula {
    op: Op,
    backward: opdock::Result<Op>,
    saved: Vec<(usize, Saved)>,
}

impl Formula {
    /// Each tensor that is in the graph, with its input.
    fn tracked(&self) -> impl Iterator<Item = (&Param, &Tensor)> {
        let all = self.saved.iter().flat_map(|(at, saved)| {
            saved
                .argument()
                .tensors()
                .iter()
                .map(|tensor| (&self.op.schema().params()[*at], tensor))
        });
        all.filter(|(_, tensor)| is_tracked(tensor))
    }

    /// What the backward op gets for one of its inputs.
    fn value(
        &self,
        name: &str,
        outputs: &[Option<Tensor>],
        gradients: &[Option<Tensor>],
    ) -> Result<Saved> {
        let schema = self.op.schema();
        let optional =
            |tensor: Option<Tensor>| tensor.map_or(Saved::Plain(Value::NONE), Saved::One);
        let output = |name: &str| schema.outputs().iter().position(|it| it.name == name);
        if let Some(index) = output(name) {
            return Ok(optional(outputs[index].clone()));
        } else if let Some(at) = schema.position(name) {
            let default = schema.params()[at].scalar().and_then(|it| it.default.as_ref());
            let given = self.saved.iter().find(|(given, _)| *given == at).map(|(_, it)| it.clone());
            return Ok(
                given.unwrap_or_else(|| Saved::Plain(default.map(value_of).unwrap_or_default()))
            );
        }
        let index = name.strip_prefix("grad_").and_then(output);
        let zeros = |index: usize| outputs[index].as_ref().map(Tensor::zeros_like);
        index
            .and_then(|it| gradients[it].clone().map(Ok).or_else(|| zeros(it)))
            .transpose()
            .map(optional)
    }
}

impl Backward for Formula {
    fn gradients(
        &self,
        outputs: &[Option<Tensor>],
        gradients: Vec<Option<Tensor>>,
    ) -> Result<Vec<Result<Tensor>>> {
        let backward = self.backward.clone().map_err(Error::wrap)?;
        let (schema, name_of) = (backward.schema(), |input: &Param| format!("grad_{}", input.name));
        let mut reached =
            self.op.schema().outputs().iter().zip(&gradients).filter(|(_, it)| it.is_some());
        if let Some((Param { name, .. }, _)) =
            reached.find(|(it, _)| schema.position(&name_of(it)).is_none())
        {
            let (op, cause) = (self.op.name(), format!("its backward op takes no `grad_{name}`"));
            return Err(Error::wrap(error!(
                RuntimeError,
                "{op} has no gradient through `{name}`, as {cause}: detach that output"
            )));
        }
        let mut values = Vec::new();
        for (at, param) in schema.params().iter().enumerate() {
            if at < schema.inputs().len() {
                let value = self.value(&param.name, outputs, &gradients)?;
                values.push((at, if param.is_written() { value.copied()? } else { value }));
            } else if param.is_by_request() {
                values.push((
                    at,
                    Saved::Plain(self.tracked().any(|(it, _)| name_of(it) == param.name).into()),
                ));
            }
        }
        let arguments: Arguments<'_> = values.iter().map(|(at, it)| (*at, it.argument())).collect();
        let results = run(&backward, &arguments).map_err(Error::wrap)?;
        let sources = self
            .tracked()
            .map(|(_, it)| it)
            .chain(gradients.iter().flatten().filter(|it| is_tracked(it)));
        let found =
            attach(&sources.collect::<Vec<_>>(), results.into_iter(), Once(self.op.clone()))?;

        let gradient = |(input, _): (&Param, _)| {
            let (name, is_variadic) =
                (name_of(input), input.tensor().is_some_and(|it| it.arity == Arity::Variadic));
            let index =
                schema.outputs().iter().position(|it| it.name == name).filter(|_| !is_variadic);
            let missing =
                || error!(RuntimeError, "{}: its backward op gives no `{name}`", self.op.name());
            index.and_then(|it| found[it].clone()).ok_or_else(|| Error::wrap(missing()))
        };
        Ok(self.tracked().map(gradient).collect())
    }
}

/// candle detaches gradients as it goes, so a second derivative would lack some of its terms.
struct Once(Op);

impl Backward for Once {
    fn gradients(
        &self,
        _: &[Option<Tensor>],
        _: Vec<Option<Tensor>>,
    ) -> Result<Vec<Result<Tensor>>> {
        Err(Error::wrap(error!(
            RuntimeError,
            "{} has no second derivative in candle",
            self.0.name()
        )))
    }
}
