//! Searches for a recipe that meets conditions, by changing at random what an unmet one mentions.

use super::recipe::Recipe;
use fastrand::Rng;
use opdock::ops::schema::{Arity, Condition, Dim, Kind, Literal, Scalar, ScalarType};

const ATTEMPTS: usize = 4000;

/// What a recipe must meet besides its schema.
pub(crate) struct Goal<'a> {
    pub(crate) holds: Option<&'a Condition>,
    pub(crate) fails: Vec<&'a Condition>,
    /// The most elements that any one tensor may have.
    pub(crate) most_elements: usize,
}

impl Default for Goal<'_> {
    fn default() -> Self {
        Self { holds: None, fails: Vec::new(), most_elements: 1 << 24 }
    }
}

enum Unmet<'a> {
    Condition(&'a Condition),
    /// A tensor cannot be made with the names at these positions as they are.
    Sizes(Vec<usize>),
}

/// The integers that a condition compares or computes with, and those next to them.
pub(crate) fn nearby_numbers(condition: &Condition, recipe: &Recipe<'_>) -> Vec<i64> {
    let around = |literal| match literal {
        Literal::Int(number) => {
            [-1, 0, 1].map(|step| (number as i64).saturating_add(step)).to_vec()
        }
        _ => Vec::new(),
    };
    let mut numbers: Vec<i64> = condition.terms(recipe).into_iter().flat_map(around).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

impl<'a> Recipe<'a> {
    fn unmet<'g>(&self, goal: &Goal<'g>) -> Option<Unmet<'g>>
    where
        'a: 'g,
    {
        let broken = self.schema.constraints().iter().find(|it| !it.allows(self));
        let broken = broken.or(goal.holds.filter(|it| !it.holds(self)));
        if let Some(condition) = broken.or(goal.fails.iter().copied().find(|it| it.holds(self))) {
            return Some(Unmet::Condition(condition));
        }
        self.schema.params().iter().enumerate().find_map(|(at, param)| {
            let tensor = param.tensor().filter(|_| self.counts.get(at) != Some(&0))?;
            let len =
                self.shape(tensor, 0).and_then(|it| it.into_iter().try_fold(1, usize::checked_mul));
            let has_values = || {
                self.demands(tensor)
                    .range(self.dtype_at(at, tensor))
                    .is_none_or(|it| !it.is_empty())
            };
            let is_fine =
                len.is_some_and(|len| len == 0 || len <= goal.most_elements && has_values());
            let limits = tensor.range.iter().flat_map(|it| [&it.start].into_iter().chain(&it.end));
            let dims = tensor.dims.iter().flatten().chain(limits);
            (!is_fine).then(|| Unmet::Sizes(dims.flat_map(Dim::slots).collect()))
        })
    }

    pub(crate) fn is_valid(&self, goal: &Goal<'_>) -> bool {
        self.unmet(goal).is_none()
    }

    /// A value for a parameter. A float keeps the sign of its default, as limits often come in pairs.
    pub(crate) fn vary(&self, scalar: &Scalar, random: &mut Rng) -> Literal {
        let item = |random: &mut Rng| match (scalar.item, &scalar.default) {
            (ScalarType::Float, Some(Literal::Float(default))) if default.is_normal() => {
                Literal::Float(
                    [default / 2.0, default * 3.0, 0.375_f64.copysign(*default)][random.usize(..3)],
                )
            }
            (ScalarType::Float, _) => Literal::Float([0.125, 0.375, 1.0, 2.5][random.usize(..4)]),
            (ScalarType::Int, _) => Literal::Int([-1, 0, 1, 2, 3, 7][random.usize(..6)]),
            (ScalarType::Seed, _) => Literal::Int(random.i128(0..1 << 62)),
            (ScalarType::Bool, _) => Literal::Bool(random.bool()),
            (ScalarType::Str, _) if !scalar.choices.is_empty() => {
                Literal::Str(scalar.choices[random.usize(..scalar.choices.len())].clone())
            }
            _ => match super::recipe::usual(scalar, self.dtype) {
                Literal::List(items) => items.into_iter().next().unwrap_or(Literal::None),
                item => item,
            },
        };
        match scalar.item {
            _ if scalar.is_optional && random.u8(..3) == 0 => Literal::None,
            ScalarType::Object => Literal::None,
            _ if scalar.is_list => {
                Literal::List((0..random.usize(..4)).map(|_| item(random)).collect())
            }
            _ => item(random),
        }
    }

    /// Gives the input at a position another value, perhaps one that `condition` compares with.
    pub(crate) fn change_input(&mut self, at: usize, condition: &Condition, random: &mut Rng) {
        let scalar = match &self.schema.inputs()[at].kind {
            Kind::Scalar(scalar) => scalar,
            Kind::Tensor(it) if it.arity == Arity::Optional => return self.counts[at] ^= 1,
            Kind::Tensor(_) => return,
        };
        let factor = [1.0, 1.0, 0.5, 2.0][random.usize(..4)];
        let shift = [0.0, 0.0, -0.25, 0.25][random.usize(..4)];
        self.literals[at] = match (scalar.item, random.choice(condition.terms(self))) {
            _ if scalar.is_list || random.u8(..4) == 0 => self.vary(scalar, random),
            (ScalarType::Float, Some(Literal::Float(number))) => {
                Literal::Float(number * factor + shift)
            }
            (ScalarType::Float, Some(Literal::Int(number))) => {
                Literal::Float(number as f64 * factor + shift)
            }
            (ScalarType::Int | ScalarType::Seed, Some(Literal::Int(number))) => {
                Literal::Int(number + random.i128(-1..=1))
            }
            (ScalarType::Str, Some(text @ Literal::Str(_))) if scalar.choices.is_empty() => text,
            (ScalarType::DType, Some(dtype @ Literal::DType(_))) => dtype,
            _ => self.vary(scalar, random),
        };
    }

    /// The nearest recipe that meets the schema and `goal`. The same arguments give the same one.
    pub(crate) fn solved(mut self, goal: &Goal<'_>) -> Option<Self> {
        let (start, mut random) = (self.clone(), Rng::with_seed(self.seed));
        for attempt in 1..ATTEMPTS {
            let (mut slots, condition) = match self.unmet(goal) {
                None => return Some(self),
                Some(Unmet::Condition(condition)) => (condition.slots(), Some(condition)),
                Some(Unmet::Sizes(slots)) => (slots, None),
            };
            slots.retain(|slot| !self.fixed.contains(slot));
            let inputs = condition.map(Condition::inputs).unwrap_or_default();
            let variables = condition.map_or(0, |it| it.variables().len());
            let choice = random.choice(0..slots.len() + inputs.len() + variables)?;
            if let Some(&slot) = slots.get(choice) {
                let near = condition.and_then(|it| random.choice(nearby_numbers(it, &self)));
                self.dims[slot] = match (random.u8(..8), near) {
                    (0..3, Some(near)) => near,
                    (3..5, Some(near)) => near.saturating_mul(random.i64(1..=4)),
                    (5, _) => 1 << random.u8(..8),
                    _ => random.i64(1..=8),
                };
            } else if let Some((at, condition)) = inputs.get(choice - slots.len()).zip(condition) {
                self.change_input(*at, condition, &mut random);
            } else {
                self.mix = random.u64(1..1 << 32);
            }
            // A long random walk drifts to large sizes, so it restarts.
            if attempt % 64 == 0 && !self.is_valid(goal) {
                self = start.clone();
            }
        }
        None
    }
}
