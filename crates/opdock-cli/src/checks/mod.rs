//! Looks for faults in one op, by calling it.

mod gradients;
mod guarded;
mod trial;

use crate::inputs;
use crate::sizes::{Case, Sizes};
use crate::{numbers, placement};
use opdock::backends::Instance;
use opdock::ops::schema::Layout;
use opdock::ops::{Isa, Op, Schema, Target};
use opdock::{DType, Result, Tensor};
use std::collections::HashSet;
use trial::Trial;

/// What the child process tells its parent.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum Event {
    /// A call starts. The text finishes "it crashed, ...".
    Calling(String),
    Fault(String),
    Note(String),
    Done,
}

/// Passes on the first fault of each kind, since one bug shows in many calls.
struct Log<'a> {
    send: &'a mut dyn FnMut(Event),
    seen: HashSet<&'static str>,
    doing: String,
}

impl Log<'_> {
    fn calling(&mut self, doing: String) {
        self.doing.clone_from(&doing);
        (self.send)(Event::Calling(doing));
    }

    fn fault(&mut self, kind: &'static str, detail: String) {
        if self.seen.insert(kind) {
            (self.send)(Event::Fault(format!("{kind}: {detail}, {}", self.doing)));
        }
    }

    fn note(&mut self, kind: &'static str, detail: &str) {
        if self.seen.insert(kind) {
            (self.send)(Event::Note(format!("{kind}: {detail}")));
        }
    }
}

/// Small ones first, so that a fault is reported in its simplest form. The larger ones lie just
/// past the widths of vectors and tiles.
fn all_sizes(schema: &Schema) -> Vec<Sizes> {
    let count = schema.dim_names().len();
    let sizes = |dims: &[usize], batch: &[usize], generous| Sizes {
        dims: dims.iter().cycle().take(count).copied().collect(),
        chosen: Vec::new(),
        batch: batch.to_vec(),
        free: dims[0],
        generous,
    };
    let mut all = vec![
        sizes(&[3, 5, 7, 2], &[2], true),
        sizes(&[1], &[], false),
        sizes(&[8, 4], &[2, 3], false),
        sizes(&[17, 9, 3], &[3], true),
        sizes(&[5, 33, 2], &[1], true),
        sizes(&[67, 3, 1], &[], true),
        sizes(&[64, 2], &[2], true),
        sizes(&[3, 5], &[0], true),
        sizes(&[0], &[2], true),
    ];
    for empty in 0..count {
        all.push(sizes(&[3, 5], &[2], true));
        all.last_mut().into_iter().for_each(|sizes| sizes.dims[empty] = 0);
    }
    all.dedup();
    all
}

/// The results of one kernel, for comparing with another's.
struct Answer {
    kernel: String,
    dtype: DType,
    tensors: Vec<(String, Tensor)>,
}

fn compare(first: &Answer, other: &Answer, log: &mut Log<'_>) -> Result<()> {
    for ((name, a), (_, b)) in first.tensors.iter().zip(&other.tensors) {
        let dtypes = [a.dtype(), b.dtype(), first.dtype, other.dtype];
        let is_rounded =
            numbers::tolerance(a.dtype()).is_some() && numbers::tolerance(b.dtype()).is_some();
        // Another dtype may rightly round to another integer.
        if a.shape() != b.shape() || !is_rounded && first.dtype != other.dtype {
            continue;
        }
        let tolerance = dtypes.into_iter().filter_map(numbers::tolerance).fold(0.0, f64::max)
            * f64::from(is_rounded);
        let (Some(a), Some(b)) = (numbers::read(a)?, numbers::read(b)?) else { continue };
        let scale = a.iter().filter(|a| a.is_finite()).fold(0.0, |scale, a| a.abs().max(scale));
        let agree = |a: f64, b: f64| {
            a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * scale.max(1.0)
        };
        if let Some(at) = (0..a.len()).find(|at| !agree(a[*at], b[*at])) {
            let (one, two) = (&first.kernel, &other.kernel);
            log.fault(
                "kernels disagree",
                format!(
                    "element {at} of `{name}` is {} from {one} and {} from {two}",
                    a[at], b[at]
                ),
            );
        }
    }
    Ok(())
}

/// Each CPU kernel that takes `dtype`, under guard, and then the backend's if that is another.
fn answers(
    op: &Op,
    backend: &Instance,
    sizes: &Sizes,
    dtype: DType,
    log: &mut Log<'_>,
) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    let takes = |target: &Target| target.dtype.is_none_or(|only| only == dtype);
    let usual = op.declaration().usual_layout();
    let mut layouts =
        op.schema().inputs().iter().filter_map(|it| Some(it.tensor()?.layout.unwrap_or(usual)));
    let takes_strides = layouts.any(|layout| layout == Layout::Strided);
    for target in op.targets() {
        if target.device.is_cpu() && takes(&target) && Isa::best().includes(target.isa) {
            let trial = Trial { op: &op.with_only(&target)?, sizes, dtype, target: &target };
            // A condition may have changed the sizes, and only answers to one question compare.
            let is_comparable = op.declaration().pure
                && op.condition(&target).is_none_or(|when| {
                    Case::find(op.schema(), sizes, dtype, None)
                        .is_some_and(|case| when.holds(&case))
                });
            let mut add = |kernel, tensors: trial::Results| {
                let tensors = tensors.map(|all| if is_comparable { all } else { Vec::new() });
                answers.extend(tensors.map(|tensors| Answer { kernel, dtype, tensors }));
            };
            add(format!("`{target}` on {dtype}"), trial.run(log)?);
            if takes_strides {
                add(format!("`{target}` on strided {dtype}"), trial.run_strided(log)?);
            }
        }
    }
    let device = backend.device();
    if device.is_cpu()
        || !op.targets().any(|target| target.device.kind() == device.kind() && takes(&target))
    {
        return Ok(answers);
    }
    let Some(inputs) =
        inputs::generate(op, sizes, dtype, |_, dtype, shape| Tensor::zeros_of(dtype, shape))?
    else {
        return Ok(answers);
    };
    let inputs = placement::uploaded(backend, op, &inputs)?;
    if let Some(mut tensors) = trial::call(op, backend, &inputs, &format!("on {device}"), log) {
        tensors.iter_mut().try_for_each(|(_, tensor)| placement::move_back(backend, tensor))?;
        tensors.retain(|_| op.declaration().pure);
        answers.push(Answer { kernel: format!("{device} on {dtype}"), dtype, tensors });
    }
    Ok(answers)
}

pub fn check(op: &Op, backend: &Instance, send: &mut dyn FnMut(Event)) -> Result<()> {
    let mut log = Log { send, seen: HashSet::new(), doing: String::new() };
    let mut answered = false;
    for sizes in all_sizes(op.schema()) {
        let mut earlier: Vec<Answer> = Vec::new();
        for dtype in inputs::dtypes(op) {
            for answer in answers(op, backend, &sizes, dtype, &mut log)? {
                // Every float dtype is given the same numbers.
                let is_float = |dtype| numbers::tolerance(dtype).is_some();
                let same_dtype = earlier.iter().find(|first| first.dtype == dtype);
                if let Some(first) = same_dtype.or_else(|| {
                    earlier.iter().find(|first| is_float(first.dtype) && is_float(dtype))
                }) {
                    compare(first, &answer, &mut log)?;
                }
                earlier.extend(Some(answer).filter(|it| !it.tensors.is_empty()));
                answered = true;
            }
        }
    }
    let device = backend.device();
    if answered && op.targets().all(|target| target.device.kind() != device.kind()) {
        log.note("checked on the CPU only", &format!("it has no kernel for {device}"));
    }
    if !answered {
        let targets: Vec<String> = op.targets().map(|target| target.to_string()).collect();
        log.doing = format!("with kernels for {}", targets.join(", "));
        log.fault("not checked", format!("no call succeeded on {}", backend.device()));
    }
    match op.backward()? {
        Some(backward) if answered => gradients::check(op, &backward, &mut log),
        _ => Ok(()),
    }
}
