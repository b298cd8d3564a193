//! The ops of a Llama-style language model. Activations are `f32`, and `W` is the weights' type.
//!
//! No kernel checks a shape or an index: a call that does not fit the schema never reaches it.

use multiversion::multiversion;
use opdock_core::{Float, Result, TensorView, TensorViewMut, bf16, export, op, parallel};
use std::iter::zip;

/// Picks the rows `ids` of `table`.
#[op(
    "embed(table: W[V, D], ids: int64[N] in 0..V) -> (y: float32[N, D]) \
      where D > 0, W: bfloat16 | float32"
)]
fn embed<W: Float>(table: TensorView<W>, ids: &[i64], mut y: TensorViewMut<f32>) -> Result<()> {
    for (&id, y) in zip(ids, y.rows_mut()?) {
        zip(y, table.row(id as usize)?).for_each(|(y, x)| *y = x.to_f32());
    }
    Ok(())
}

/// Adds `x` to `residual`. Then sets `x` to that sum over its root mean square, times `weight`.
#[op(
    "add_rms_norm(mut x: float32[N, D], mut residual: float32[N, D], weight: W[D], \
      eps: float = 1e-5) -> () where D > 0, eps > 0, W: bfloat16 | float32"
)]
fn add_rms_norm<W: Float>(x: &mut [f32], residual: &mut [f32], weight: &[W], eps: f64) {
    for (x, sum) in zip(x.chunks_mut(weight.len()), residual.chunks_mut(weight.len())) {
        zip(&mut *sum, &*x).for_each(|(sum, x)| *sum += x);
        let scale = (dot(sum, sum) / sum.len() as f32 + eps as f32).sqrt().recip();
        zip(x, zip(sum, weight)).for_each(|(x, (sum, w))| *x = *sum * scale * w.to_f32());
    }
}

/// Multiplies `x` by the transpose of `weight`.
#[op(
    "linear(x: float32[M, K], weight: W[N, K]) -> (y: float32[M, N] rows) \
     where K > 0, M > 0, W: bfloat16 | float32",
    kernel("cpu:bfloat16 when M == 1") = linear_one_row
)]
fn linear<W: Float>(x: TensorView<f32>, weight: &[W], mut y: TensorViewMut<f32>) -> Result<()> {
    let ([m, k], x) = (x.dims()?, x.as_slice()?);
    // Threads share out the weights, so that each is read from memory once.
    let mut transposed = vec![0.0; y.len()];
    parallel::for_each(
        zip(weight.chunks(BLOCK * k), transposed.chunks_mut(BLOCK * m)),
        |(w, y)| {
            for (i, x) in x.chunks(k).enumerate() {
                zip(w.chunks(k), y.chunks_mut(m)).for_each(|(w, y)| y[i] = dot(x, w));
            }
        },
    )?;
    for (i, y) in y.rows_mut()?.enumerate() {
        zip(y, transposed.chunks(m)).for_each(|(y, column)| *y = column[i]);
    }
    Ok(())
}

/// `linear` for one row, which is its own transpose.
#[export]
fn linear_one_row(x: &[f32], weight: &[bf16], y: &mut [f32]) -> Result<()> {
    parallel::for_each(zip(weight.chunks(BLOCK * x.len()), y.chunks_mut(BLOCK)), |(w, y)| {
        zip(w.chunks(x.len()), y).for_each(|(w, y)| *y = dot(x, w));
    })
}

/// The rows of a weight that a thread takes together.
const BLOCK: usize = 8;

/// Turns each head of `q` and `k` by its token's position. Element `i` pairs with `i + E / 2`.
#[op(
    "rotate(mut q: float32[N, H, E] rows, mut k: float32[N, G, E] rows, \
      positions: int64[N] in 0.., theta: float = 10000.0) -> () \
      where H > 0, E > 0, E % 2 == 0, theta >= 1"
)]
fn rotate(
    mut q: TensorViewMut<f32>,
    mut k: TensorViewMut<f32>,
    positions: &[i64],
    theta: f64,
) -> Result<()> {
    let ([_, h, e], [_, g, _]) = (q.dims()?, k.dims()?);
    let (mut q, mut k) = (q.rows_mut()?, k.rows_mut()?);
    for &position in positions {
        let angle = |i| position as f32 * (theta as f32).powf((2 * i) as f32 / e as f32).recip();
        let turns: Vec<_> = (0..e / 2).map(|i| angle(i).sin_cos()).collect();
        for head in q.by_ref().take(h).chain(k.by_ref().take(g)) {
            let (a, b) = head.split_at_mut(e / 2);
            for ((a, b), (sin, cos)) in zip(zip(a, b), &turns) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
    }
    Ok(())
}

/// Writes each token's `k` and `v` to its slot in a cache of `P` pages of `B` slots.
#[op(
    "write_cache(k: float32[N, G, E] rows, v: float32[N, G, E] rows, slots: int64[N] in 0..P * B, \
      mut keys: float32[P, B, G, E], mut values: float32[P, B, G, E]) -> () where E > 0"
)]
fn write_cache(
    k: TensorView<f32>,
    v: TensorView<f32>,
    slots: &[i64],
    mut keys: TensorViewMut<f32>,
    mut values: TensorViewMut<f32>,
) -> Result<()> {
    let [_, g, _] = k.dims()?;
    for (i, (k, v)) in zip(k.rows()?, v.rows()?).enumerate() {
        let row = slots[i / g] as usize * g + i % g;
        keys.row_mut(row)?.copy_from_slice(k);
        values.row_mut(row)?.copy_from_slice(v);
    }
    Ok(())
}

/// Causal attention in which `H / G` heads share each head of the cache. Sequence `s` has the tokens
/// `starts[s]..starts[s + 1]` and the pages `pages[s]`. A token of no sequence is padding, and gets zeros.
#[op(
    "attend(q: float32[N, H, E] rows, keys: float32[P, B, G, E], values: float32[P, B, G, E], \
      pages: int64[S, L] in 0..P, starts: int64[S + 1] in 0..=N sorted, \
      positions: int64[N] in 0..L * B) -> (y: float32[N, H, E]) where E > 0, G > 0, H % G == 0"
)]
fn attend(
    q: TensorView<f32>,
    keys: TensorView<f32>,
    values: &[f32],
    pages: TensorView<i64>,
    starts: &[i64],
    positions: &[i64],
    y: &mut [f32],
) -> Result<()> {
    let ([_, h, e], [_, b, g, _], keys) = (q.dims()?, keys.dims()?, keys.as_slice()?);
    y.fill(0.0);
    for (pages, &[start, end]) in zip(pages.rows()?, starts.array_windows()) {
        let heads = zip(q.rows()?, y.chunks_mut(e)).enumerate();
        parallel::for_each(
            heads.take(end as usize * h).skip(start as usize * h),
            |(i, (q, y))| {
                let (position, group) = (positions[i / h] as usize, i % h / (h / g));
                let slots = (0..=position).map(|at| pages[at / b] as usize * b + at % b);
                let past = slots.map(|slot| (slot * g + group) * e);
                let score = |at| dot(q, &keys[at..at + e]) / (e as f32).sqrt();
                let weights = softmax(past.clone().map(score).collect());
                for (at, weight) in zip(past, weights) {
                    zip(&mut *y, &values[at..]).for_each(|(y, value)| *y += weight * value);
                }
            },
        )?;
    }
    Ok(())
}

/// Multiplies `up` by the SiLU of `gate`, in place.
#[op("silu_mul(gate: float32[N, D], mut up: float32[N, D]) -> ()")]
fn silu_mul(gate: &[f32], up: &mut [f32]) {
    zip(gate, up).for_each(|(gate, up)| *up *= gate / (1.0 + (-gate).exp()));
}

/// Draws one of the `top_k` likeliest tokens of each row. The same seed gives the same tokens.
#[op(
    "sample(logits: float32[S, V], top_k: int = 1, temperature: float = 1.0, seed: seed = 0) \
      -> (ids: int64[S]) where 1 <= top_k <= V, temperature > 0"
)]
fn sample(
    logits: TensorView<f32>,
    top_k: usize,
    temperature: f64,
    seed: u64,
    ids: &mut [i64],
) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for (logits, id) in zip(logits.rows()?, ids) {
        let mut tokens: Vec<_> = zip(0.., logits).collect();
        tokens.select_nth_unstable_by(top_k - 1, |a, b| b.1.total_cmp(a.1).then(a.0.cmp(&b.0)));
        // The largest logit after Gumbel noise is a draw from their softmax.
        let mut noise = || -temperature * (-random.f64().ln()).ln();
        let noisy = tokens[..top_k].iter().map(|&(id, &logit)| (id, logit as f64 + noise()));
        *id = noisy.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(id, _)| id);
    }
    Ok(())
}

fn softmax(mut x: Vec<f32>) -> impl Iterator<Item = f32> {
    let max = x.iter().copied().fold(f32::MIN, f32::max);
    x.iter_mut().for_each(|x| *x = (*x - max).exp());
    let sum: f32 = x.iter().sum();
    x.into_iter().map(move |x| x / sum)
}

/// Keeps 16 partial sums, which the compiler vectorises: with AVX2 where the processor has it.
#[multiversion(targets("x86_64+avx2"))]
fn dot<W: Float>(x: &[f32], w: &[W]) -> f32 {
    let ((x, x_rest), (w, w_rest)) = (x.as_chunks::<16>(), w.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (x, w) in zip(x, w) {
        sums = std::array::from_fn(|i| sums[i] + x[i] * w[i].to_f32());
    }
    sums.iter().sum::<f32>() + zip(x_rest, w_rest).map(|(x, w)| x * w.to_f32()).sum::<f32>()
}
