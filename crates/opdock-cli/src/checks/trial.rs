//! Calls one kernel on one set of inputs, and looks at what it did to memory.

use super::Log;
use super::guarded::Guarded;
use crate::sizes::Sizes;
use crate::{inputs, op_inputs};
use opdock::ops::schema::Param;
use opdock::ops::{Executor, Op, Target};
use opdock::{Arg, DType, Device, Result, Tensor, Value};

/// What outputs hold before the kernel runs. An element that keeps both was never written.
const FILLERS: [u8; 2] = [0xa5, 0x5a];

/// The inputs that the op writes and its outputs, each with its name. `None` if it did not run.
pub type Results = Option<Vec<(String, Tensor)>>;

/// Calls the op. Gives its written inputs and its outputs, or `None` if it failed.
pub fn call(
    op: &Op,
    executor: &dyn Executor,
    inputs: &[Value],
    place: &str,
    log: &mut Log<'_>,
) -> Results {
    let named = || op.schema().inputs().iter().zip(inputs);
    // SAFETY: the inputs were made for this call, and nothing else uses them during it.
    let args = inputs.iter().map(|input| unsafe { Arg::writable(input) });
    let invocation = args.fold(op.invoke().on(executor), |call, arg| call.arg(arg));
    let invocation = op_inputs::ask_for_optional_outputs(op, invocation);
    let shown: Vec<String> =
        named().map(|(input, value)| format!("{}={value:?}", input.name)).collect();
    log.calling(format!("{place} with {}", shown.join(", ").replace(" on cpu:0", "")));
    let outputs = invocation.outputs().inspect_err(|error| {
        let reason = error.message().lines().next().unwrap_or_default().to_owned();
        // A kernel may rightly refuse what its schema cannot rule out.
        if reason.contains("panicked") {
            log.fault("crash", reason);
        } else {
            let detail = format!("{reason}, {}", log.doing);
            log.note("some calls were refused", &detail);
        }
    });
    let written = named()
        .filter(|(input, _)| input.is_written())
        .map(|(input, value)| (input, value.clone()));
    let results = written.chain(op.schema().outputs().iter().zip(outputs.ok()?));
    let each = |(param, value): (&Param, Value)| {
        let tensors = value.tensors().filter_map(|(item, _)| item.get().ok());
        tensors.map(|tensor| (param.name.clone(), tensor)).collect::<Vec<_>>()
    };
    Some(results.flat_map(each).collect())
}

/// The same input with every stride doubled.
fn spread(input: &Value) -> Result<Value> {
    let Some(tensor) = input.as_tensor().filter(|tensor| tensor.dtype().bits() >= 8) else {
        return Ok(input.clone());
    };
    let mut whole = Tensor::zeros_of(tensor.dtype(), &[2 * tensor.len()])?;
    let size = tensor.dtype().size();
    for (pair, element) in
        whole.as_mut_bytes()?.chunks_mut(2 * size).zip(tensor.as_bytes()?.chunks(size))
    {
        pair[..size].copy_from_slice(element);
    }
    let strides: Vec<isize> = tensor.strides().iter().map(|stride| 2 * stride).collect();
    whole.as_strided(tensor.shape(), &strides, 0).map(Value::from)
}

pub struct Trial<'a> {
    pub op: &'a Op,
    pub sizes: &'a Sizes,
    pub dtype: DType,
    /// That of the op's one kernel.
    pub target: &'a Target,
}

impl Trial<'_> {
    fn run_once(&self, filler: u8, log: &mut Log<'_>) -> Result<Results> {
        let guarded = Guarded::new(filler);
        let mut owners = Vec::new();
        let allocate = |input: &Param, dtype, shape: &[usize]| {
            owners.push((input.name.clone(), input.is_written()));
            guarded.allocate(dtype, shape, Device::CPU)
        };
        let Some(inputs) = inputs::generate(self.op, self.sizes, self.dtype, allocate)? else {
            return Ok(None);
        };
        let before: Vec<Vec<u8>> =
            guarded.blocks.borrow().iter().map(|block| block.contents()).collect::<Result<_>>()?;
        let results = call(self.op, &guarded, &inputs, &format!("in `{}`", self.target), log);

        for (at, block) in guarded.blocks.borrow().iter().enumerate() {
            let result = results
                .iter()
                .flatten()
                .find(|(_, tensor)| block.holds(tensor))
                .map(|(name, _)| name);
            let name = owners.get(at).map(|(name, _)| name).or(result);
            let name = name.map_or_else(
                || "the workspace or an output".to_owned(),
                |name| format!("`{name}`"),
            );
            if let Some(place) = block.damage() {
                log.fault("out-of-bounds write", format!("it wrote {place} {name}"));
            }
            if owners.get(at).is_some_and(|(_, written)| !written)
                && block.contents()? != before[at]
            {
                log.fault(
                    "input changed",
                    format!("it wrote to {name}, which the schema does not mark `mut`"),
                );
            }
        }
        Ok(results)
    }

    /// Calls the kernel with a gap after each element of its inputs.
    pub fn run_strided(&self, log: &mut Log<'_>) -> Result<Results> {
        let zeros = |_: &Param, dtype, shape: &[usize]| Tensor::zeros_of(dtype, shape);
        let Some(inputs) = inputs::generate(self.op, self.sizes, self.dtype, zeros)? else {
            return Ok(None);
        };
        let inputs = inputs.iter().map(spread).collect::<Result<Vec<_>>>()?;
        Ok(call(
            self.op,
            &Guarded::new(0),
            &inputs,
            &format!("in `{}`, strided,", self.target),
            log,
        ))
    }

    pub fn run(&self, log: &mut Log<'_>) -> Result<Results> {
        let Some(first) = self.run_once(FILLERS[0], log)? else { return Ok(None) };
        let Some(second) = self.run_once(FILLERS[1], log)? else { return Ok(None) };
        let is_output =
            |name: &String| self.op.schema().outputs().iter().any(|it| it.name == *name);
        for ((name, a), (_, b)) in
            first.iter().zip(&second).filter(|((name, _), _)| is_output(name))
        {
            let mask = if a.dtype() == DType::BOOL { 1 } else { u8::MAX };
            let kept =
                |element: &[u8], filler: u8| element.iter().all(|byte| *byte == filler & mask);
            let size = a.dtype().size().max(1);
            let pairs = a.as_bytes()?.chunks(size).zip(b.as_bytes()?.chunks(size)).enumerate();
            let unwritten: Vec<usize> = pairs
                .filter(|(_, (a, b))| kept(a, FILLERS[0]) && kept(b, FILLERS[1]))
                .map(|(at, _)| at)
                .collect();
            if let Some(at) = unwritten.first() {
                log.fault(
                    "output left unwritten",
                    format!(
                        "{} of {} elements of `{name}`, from element {at}",
                        unwritten.len(),
                        a.len()
                    ),
                );
            }
        }
        // Only a kernel that repeats itself can be blamed for differing.
        let differing = |other: &[(String, Tensor)]| {
            first
                .iter()
                .zip(other)
                .find(|((_, a), (_, b))| a.as_bytes().ok() != b.as_bytes().ok())
                .map(|((name, _), _)| name)
        };
        if let Some(name) = differing(&second)
            && self.run_once(FILLERS[0], log)?.is_some_and(|third| differing(&third).is_none())
        {
            log.fault(
                "output left unwritten",
                format!("`{name}` depends on what an output or the workspace held before"),
            );
        }
        Ok(Some(first))
    }
}
