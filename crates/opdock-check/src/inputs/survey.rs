//! The calls that the checker makes up for an op.

use super::elements::Style;
use super::recipe::{Recipe, dtypes};
use super::{Goal, nearby_numbers};
use fastrand::Rng;
use opdock::DType;
use opdock::ops::schema::{Arity, Condition, Dim, Kind, Literal, ScalarType, Schema};
use opdock::ops::{Op, Target};

/// Sizes for the names in turn, and for `...`. The larger lie around the widths of vectors and tiles.
const PATTERNS: [(&[usize], &[usize]); 11] = [
    (&[3, 5, 7, 2], &[2]),
    (&[1], &[]),
    (&[2], &[2]),
    (&[8, 4], &[2, 3]),
    (&[17, 9, 3], &[3]),
    (&[5, 33, 2], &[1]),
    (&[67, 3, 1], &[]),
    (&[64, 2], &[2]),
    (&[4, 6, 16], &[5]),
    (&[3, 5], &[0]),
    (&[0], &[2]),
];
const SIZES: [usize; 16] = [1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 15, 16, 31, 32, 65];
const STYLES: [Style; 8] = {
    use Style::*;
    [Plain, Large, Negative, Plain, Tiny, Repeated, Large, Harsh]
};
/// The product of a call's sizes, which most kernels' work is in proportion to.
const USUAL_WORK: usize = 1 << 14;
/// Enough for a kernel's threads to run at the same time.
const LARGE_WORK: usize = 1 << 18;

impl Recipe<'_> {
    /// Halves the largest sizes until their product is at most `work`.
    fn limited(mut self, work: usize) -> Self {
        let batch = self.batch.iter().fold(1.0, |all, size| all * (*size).max(1) as f64);
        while self.dims.iter().fold(batch, |all, size| all * (*size).max(1) as f64) > work as f64 {
            let free =
                (0..self.dims.len()).filter(|at| !self.fixed.contains(at) && self.dims[*at] > 1);
            let Some(largest) = free.max_by_key(|at| self.dims[*at]) else { break };
            self.dims[largest] = (self.dims[largest] + 1) / 2;
        }
        self
    }

    pub(crate) fn has_vast_parameter(&self) -> bool {
        self.style == Style::Harsh
            && self.literals.iter().any(|it| matches!(it, Literal::Int(it) if it.abs() >= 1 << 31))
    }

    /// The same with its longest axes cut to a share of their length, if it has any that are long.
    pub(crate) fn cut_down(&self, share: usize) -> Option<Self> {
        let mut cut = self.clone();
        let part = |size: usize| if size > 1024 { size / share } else { size };
        cut.dims.iter_mut().filter(|it| **it > 0).for_each(|it| *it = part(*it as usize) as i64);
        cut.batch.iter_mut().chain([&mut cut.free]).for_each(|it| *it = part(*it));
        cut.fixed.clear();
        let is_cut = (&cut.dims, &cut.batch, cut.free) != (&self.dims, &self.batch, self.free);
        is_cut.then(|| cut.solved(&Goal::default()))?
    }

    fn with_dim(mut self, slot: usize, size: i64) -> Self {
        (self.dims[slot], self.fixed) = (size, vec![slot]);
        self
    }

    /// Changes all but the sizes at random.
    fn varied(mut self, style: Style, random: &mut Rng) -> Self {
        (self.style, self.mix) = (style, random.u64(1..1 << 32));
        for (at, input) in self.schema.inputs().iter().enumerate() {
            match &input.kind {
                Kind::Tensor(it) if it.arity == Arity::One => {}
                Kind::Tensor(it) if it.arity == Arity::Optional => {
                    self.counts[at] = random.usize(..2)
                }
                Kind::Tensor(_) => {
                    self.counts[at] =
                        [0, 1, 2, 2, 4, 5, 17][random.usize(usize::from(style != Style::Harsh)..7)]
                }
                Kind::Scalar(it) if it.item == ScalarType::Int && it.binds.is_some() => {
                    self.dims[it.binds.unwrap_or_default()] = random.i64(-1..=8);
                }
                Kind::Scalar(it)
                    if it.item == ScalarType::Int && !it.is_list && style == Style::Harsh =>
                {
                    let ends = [i64::MIN, i64::MAX, i32::MIN.into(), 1 << 31, 1 << 32];
                    self.literals[at] = Literal::Int(ends[random.usize(..ends.len())].into());
                }
                Kind::Scalar(it) if random.u8(..4) != 0 => {
                    self.literals[at] = self.vary(it, random)
                }
                Kind::Scalar(_) => {}
            }
        }
        self
    }
}

/// The conditions under which the op picks `target` over earlier kernels for the same place.
fn goal_of<'a>(op: &'a Op, target: &Target) -> Goal<'a> {
    let earlier =
        op.targets().take_while(|it| it != target).filter(|it| it.place() == target.place());
    Goal {
        holds: op.condition(target),
        fails: earlier.filter_map(|it| op.condition(&it)).collect(),
        ..Goal::default()
    }
}

/// Calls at the edges of a condition, on both sides.
fn edges<'a>(middle: &Recipe<'a>, condition: &Condition, random: &mut Rng) -> Vec<Recipe<'a>> {
    let mut all = Vec::new();
    for slot in condition.slots() {
        let sizes = nearby_numbers(condition, middle).into_iter();
        all.extend(sizes.map(|size| middle.clone().with_dim(slot, size)));
    }
    for at in condition.inputs().repeat(6) {
        all.push(middle.clone());
        all.last_mut().into_iter().for_each(|it| it.change_input(at, condition, random));
    }
    all
}

fn recipes<'a>(schema: &'a Schema, dtype: DType, random: &mut Rng) -> Vec<Recipe<'a>> {
    let (new, names) = (
        |sizes: &[usize], batch: &[usize]| Recipe::new(schema, dtype, sizes, batch),
        schema.dim_names().len(),
    );
    let mut all: Vec<_> =
        PATTERNS.iter().map(|(sizes, batch)| new(sizes, batch).limited(USUAL_WORK)).collect();
    all[1].counts.iter_mut().zip(schema.inputs()).for_each(|(count, input)| {
        *count = input.tensor().is_some_and(|it| it.arity != Arity::Optional).into();
    });
    all.extend((0..names).map(|slot| new(&[3, 5], &[2]).with_dim(slot, 0).limited(USUAL_WORK)));
    for style in STYLES.repeat(if names > 2 { 8 } else { 4 }) {
        let sizes: Vec<usize> = (0..=names).map(|_| SIZES[random.usize(..SIZES.len())]).collect();
        let batch: Vec<usize> = (0..random.usize(..3)).map(|_| random.usize(1..5)).collect();
        all.push(new(&sizes, &batch).varied(style, random).limited(USUAL_WORK));
    }
    // One long axis at a time, for blocks and for buffers of a fixed size.
    for long in [131, 4099] {
        all.extend(
            (0..names).map(|slot| new(&[3, 2], &[2]).with_dim(slot, long).limited(LARGE_WORK / 4)),
        );
        all.push(Recipe { free: long as usize, ..new(&[3, 2], &[2]).limited(8) });
        all.push(new(&[3, 2], &[long as usize]).limited(LARGE_WORK / 4));
    }
    // For threads, whether they share out rows or the elements of one.
    let tensors = || schema.inputs().iter().filter_map(|it| it.tensor());
    let has_free = tensors().any(|it| it.dims.as_ref().is_none_or(|dims| dims.contains(&Dim::Any)));
    let has_batch = tensors().any(|it| it.batch_at.is_some() || it.dims.is_none());
    let axes = names + usize::from(has_free) + usize::from(has_batch);
    let side = (LARGE_WORK as f64).powf(1.0 / axes.max(1) as f64) as usize + 1;
    all.push(new(&[side], &[side][..has_batch.into()]));
    if axes <= 3 {
        all.extend((0..names).map(|slot| new(&[1], &[]).with_dim(slot, 65539)));
    }
    all
}

/// The recipes to try, small ones first. Each kernel in `targets` gets some that select it.
pub(crate) fn survey<'a>(op: &'a Op, targets: &[Target]) -> Vec<Recipe<'a>> {
    let (schema, mut all, mut seen) = (op.schema(), Vec::new(), std::collections::HashSet::new());
    let outputs = schema.outputs().iter().filter_map(|it| it.tensor()?.condition.as_ref());
    let conditions: Vec<_> = schema.constraints().iter().chain(outputs).collect();
    for dtype in dtypes(op) {
        let mut random = Rng::with_seed(0);
        let usual = recipes(schema, dtype, &mut random);
        for target in targets.iter().filter(|it| it.dtype.is_none_or(|only| only == dtype)) {
            let (goal, mut mine) = (goal_of(op, target), usual.clone());
            // If the simplest calls cannot be made to fit, the others cannot either.
            let Some(middle) =
                usual.iter().take(PATTERNS.len()).find_map(|it| it.clone().solved(&goal))
            else {
                continue;
            };
            for condition in conditions.iter().chain(&goal.holds).chain(&goal.fails) {
                mine.extend(edges(&middle, condition, &mut random));
            }
            for recipe in mine
                .into_iter()
                .zip(0..)
                .filter_map(|(it, seed)| Recipe { seed, ..it }.solved(&goal))
            {
                let Recipe { dims, batch, free, mix, literals, counts, .. } = &recipe;
                if seen
                    .insert(format!("{dtype}{dims:?}{batch:?}{free} {mix}{literals:?}{counts:?}"))
                {
                    all.push(recipe);
                }
            }
        }
    }
    all.sort_by_key(|it| {
        it.dims.iter().fold(it.free.max(it.batch.iter().product()) as i64, |a, b| a.max(*b)) > 128
    });
    all
}
