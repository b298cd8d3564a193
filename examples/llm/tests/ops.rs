//! Seeded calls of each op. A wrong one never reaches the kernel, and no other makes it fail.

use fastrand::Rng;
use opdock::{Arg, DType, Function, Result, Tensor, Value, bf16, ops::Op, plugins};
use opdock_build::Build;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

const OPS: [&str; 8] =
    ["embed", "add_rms_norm", "linear", "rotate", "write_cache", "attend", "silu_mul", "sample"];

static PLUGIN: LazyLock<plugins::Plugin> = LazyLock::new(|| {
    let library = Build::new([concat!(env!("CARGO_MANIFEST_DIR"), "/plugin")]).run().unwrap();
    // SAFETY: we have just built this library from our own code.
    unsafe { plugins::install(library) }.unwrap()
});

#[derive(Clone, Debug, PartialEq)]
enum Role {
    Read,
    Weight,
    Written,
    Indices(Range<i64>),
    Offsets(Range<i64>),
    Output(DType),
}
use Role::*;

#[derive(Clone)]
struct Call {
    /// Each tensor, with a letter for each of its axes.
    tensors: Vec<(Role, &'static str, Tensor)>,
    params: Vec<Value>,
    is_valid: bool,
}

/// A call whose shapes agree. Its sizes may be zero, and may break the op's constraints.
fn call_of(op: &str, seed: u64) -> Call {
    let random = &mut Rng::with_seed(seed);
    let [n, h, g, p, b, s, l] = [(); 7].map(|()| random.usize(0..5));
    let [d, e, v] = [(); 3].map(|()| random.choice([0, 1, 2, 7, 8, 32, 34, 67]).unwrap());
    let number = random.choice([-1.0, 0.0, f64::NAN, 1e-300, 0.5, 1.0, 1e4, 1e300]).unwrap();
    let top_k = random.usize(0..9);
    let below = |end: usize| Indices(0..end as i64);
    let y = Output(DType::F32);
    let (tensors, params, mut is_valid) = match op {
        "embed" => (vec![(Weight, "VD"), (below(v), "N"), (y, "ND")], vec![], d > 0),
        "add_rms_norm" => (
            vec![(Written, "ND"), (Written, "ND"), (Weight, "D")],
            vec![number.into()],
            d > 0 && number > 0.0,
        ),
        "linear" => (vec![(Read, "ND"), (Weight, "VD"), (y, "NV")], vec![], n > 0 && d > 0),
        "rotate" => (
            vec![(Written, "NHE"), (Written, "NGE"), (Indices(0..i64::MAX), "N")],
            vec![number.into()],
            h > 0 && e > 0 && e % 2 == 0 && number >= 1.0,
        ),
        "write_cache" => (
            vec![
                (Read, "NGE"),
                (Read, "NGE"),
                (below(p * b), "N"),
                (Written, "PBGE"),
                (Written, "PBGE"),
            ],
            vec![],
            e > 0,
        ),
        "attend" => (
            vec![
                (Read, "NHE"),
                (Read, "PBGE"),
                (Read, "PBGE"),
                (below(p), "SL"),
                (Offsets(0..n as i64 + 1), "s"),
                (below(l * b), "N"),
                (y, "NHE"),
            ],
            vec![],
            e > 0 && g > 0 && h % g == 0,
        ),
        "silu_mul" => (vec![(Read, "ND"), (Written, "ND")], vec![], true),
        _ => (
            vec![(Read, "SV"), (Output(DType::I64), "S")],
            vec![top_k.into(), number.into(), random.u64(..).into()],
            (1..=v).contains(&top_k) && number > 0.0,
        ),
    };
    let size = |axis| [n, h, g, p, b, s, s + 1, l, d, e, v]["NHGPBSsLDEV".find(axis).unwrap()];
    let tensors = tensors.into_iter().map(|(role, axes)| {
        let tensor = filled(&role, &Vec::from_iter(axes.chars().map(size)), random);
        is_valid &= tensor.is_empty() || role != Indices(0..0);
        (role, axes, tensor)
    });
    Call { tensors: tensors.collect(), params, is_valid }
}

fn filled(role: &Role, shape: &[usize], random: &mut Rng) -> Tensor {
    let all = 0..shape.iter().product();
    match role {
        Indices(range) | Offsets(range) => {
            let mut indices = Vec::from_iter(all.map(|_| random.i64(0..range.end.max(1))));
            if matches!(role, Offsets(_)) {
                indices.sort();
            }
            Tensor::from_vec(indices, shape)
        }
        Weight if random.bool() => {
            Tensor::from_vec(all.map(|_| bf16::from_f32(random.f32())).collect(), shape)
        }
        Output(DType::F32) => Tensor::from_vec(all.map(|_| f32::NAN).collect(), shape),
        Output(dtype) => Tensor::zeros_of(*dtype, shape),
        _ => Tensor::from_vec(all.map(|_| random.f32() - 0.5).collect(), shape),
    }
    .unwrap()
}

impl Call {
    /// Runs `op` on copies of the tensors, with `gap` elements between rows, and gives them back.
    fn run(&self, op: &Op, gap: usize) -> Result<Vec<Tensor>> {
        let spread = |(_, _, tensor): &(_, _, Tensor)| {
            let (mut shape, last) = (tensor.shape().to_vec(), tensor.shape().len() - 1);
            shape[last] += gap;
            let mut copy = Tensor::zeros_of(tensor.dtype(), &shape)?.narrow(last, gap..)?;
            copy.view_mut()?.copy_from(tensor)?;
            Ok(copy)
        };
        let mut copies = self.tensors.iter().map(spread).collect::<Result<Vec<_>>>().unwrap();
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for ((role, ..), copy) in self.tensors.iter().zip(&mut copies) {
            match role {
                Output(_) => outputs.push(Arg::new(copy)?),
                Written => inputs.push(Arg::new(copy)?),
                _ => inputs.push(Arg::new(&*copy)?),
            }
        }
        inputs.extend(self.params.iter().map(|param| Arg::new(param).unwrap()));
        op.call_into(inputs, outputs)?;
        Ok(copies)
    }

    /// Each way to spoil one tensor of a valid call.
    fn spoilt(&self, random: &mut Rng) -> Vec<(String, Call)> {
        let all_axes = String::from_iter(self.tensors.iter().map(|each| each.1)).to_uppercase();
        let mut calls = Vec::new();
        for (at, (role, axes, tensor)) in self.tensors.iter().enumerate() {
            let mut add = |fault: &str, tensor| {
                let mut call = self.clone();
                call.tensors[at].2 = tensor;
                calls.push((format!("{fault} in tensor {at}"), call));
            };
            let shape = tensor.shape();
            let dtype = random.choice([DType::F64, DType::I32, DType::U8]).unwrap();
            add("a wrong dtype", Tensor::zeros_of(dtype, shape).unwrap());
            add("an extra axis", filled(role, &[&[1], shape].concat(), random));
            for (axis, letter) in axes.to_uppercase().char_indices() {
                if all_axes.matches(letter).count() > 1 {
                    let mut shape = shape.to_vec();
                    shape[axis] ^= random.usize(1..4);
                    add("a wrong size", filled(role, &shape, random));
                }
            }
            let (Indices(range) | Offsets(range)) = role else { continue };
            let with = |at: usize, index| {
                let mut indices = tensor.to_vec::<i64>().unwrap();
                indices[at] = index;
                Tensor::from_vec(indices, shape).unwrap()
            };
            let Some(last) = tensor.len().checked_sub(1) else { continue };
            add("a negative index", with(0, -1));
            add("the least index", with(random.usize(..=last), i64::MIN));
            if range.end < i64::MAX {
                add("an index just past the end", with(last, range.end));
                add("a large index", with(random.usize(..=last), random.i64(range.end..)));
            }
            if let (Offsets(_), [.., before @ (1..), _]) = (role, tensor.as_slice::<i64>().unwrap())
            {
                add("offsets that decrease", with(last, before - 1));
            }
        }
        calls
    }
}

#[test]
fn a_wrong_call_never_reaches_the_kernel() -> Result<()> {
    for name in OPS {
        // The same op, but each of its kernels only counts that it was reached.
        let (op, runs) = (PLUGIN.op(name)?, Arc::new(AtomicUsize::new(0)));
        let counter = runs.clone();
        let count = Function::variadic(move |_| {
            counter.fetch_add(1, Relaxed);
            Ok(Value::NONE)
        });
        let spy =
            Op::new("llm", "0.1.0", op.declaration().clone().resolve(|_| Ok(count.clone()))?)?;

        let mut valid_calls = 0;
        for seed in 0..1000 {
            let call = call_of(name, seed);
            let wrong_calls = if call.is_valid {
                call.run(&spy, 0).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                valid_calls += 1;
                call.spoilt(&mut Rng::with_seed(seed))
            } else {
                vec![("a broken constraint".into(), call)]
            };
            for (fault, call) in wrong_calls {
                let [real, spied] = [&op, &spy].map(|op| call.run(op, seed as usize % 2).err());
                assert_eq!(runs.load(Relaxed), valid_calls, "{name}, seed {seed}: {fault}");
                assert_eq!(real.unwrap().message(), spied.unwrap().message());
            }
        }
        assert!(valid_calls > 50, "{name} had only {valid_calls} valid calls");
    }
    Ok(())
}

#[test]
fn a_valid_call_succeeds_and_fills_its_outputs_at_any_strides() -> Result<()> {
    for name in OPS {
        let op = PLUGIN.op(name)?;
        for (seed, call) in (0..5000).map(|seed| (seed, call_of(name, seed))) {
            if !call.is_valid {
                continue;
            }
            let run =
                |gap| call.run(&op, gap).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            for (packed, spread) in run(0).iter().zip(run(3)) {
                assert_eq!(packed.as_bytes()?, spread.to_contiguous()?.as_bytes()?);
                let floats = packed.as_slice::<f32>().unwrap_or_default();
                assert!(floats.iter().all(|x| x.is_finite()), "{name}, seed {seed}");
            }
        }
    }
    Ok(())
}

#[test]
fn samples_follow_the_softmax_of_the_top_k() -> Result<()> {
    const DRAWS: usize = 20_000;
    let row = [1.0f32, 2.0, 0.5, 3.0].map(f32::ln);
    let logits = Tensor::from_vec(row.repeat(DRAWS), &[DRAWS, 4])?;
    let draw = |top_k: usize, seed: u64| -> Result<Vec<i64>> {
        PLUGIN.op("sample")?.call((&logits, top_k, 0.5, seed))?.get::<Tensor>()?.to_vec()
    };
    assert_eq!(draw(1, 7)?, [3; DRAWS]);
    let ids = draw(3, u64::MAX)?;
    assert_eq!(ids, draw(3, u64::MAX)?);
    assert_ne!(ids, draw(3, 7)?);
    assert!(!ids.contains(&2));
    for (id, odds) in [(0, 1.0), (1, 4.0), (3, 9.0)] {
        let share = ids.iter().filter(|&&each| each == id).count() as f64 / DRAWS as f64;
        assert!((share - odds / 14.0).abs() < 0.015, "token {id} has a share of {share}");
    }
    Ok(())
}
