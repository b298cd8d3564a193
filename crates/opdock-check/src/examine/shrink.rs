//! Looks for a smaller call that shows the same kind of fault.

use super::{Examiner, Fault, Stop};
use crate::inputs::Goal;
use crate::inputs::elements::Style;
use crate::inputs::recipe::{Recipe, usual};
use opdock::Result;
use opdock::ops::schema::{Arity, Kind};
use std::time::{Duration, Instant};

const BUDGET: Duration = Duration::from_secs(10);
/// A smaller call that takes this long is taken to hang too.
const HANG: Duration = Duration::from_millis(500);

/// Sizes below `size`, the smallest first. Zero is left out, as it tends to show another fault.
fn smaller(size: i64) -> impl Iterator<Item = i64> {
    let few = (1..=9).chain([16, 17, 32, 33, 64, 65]).filter(move |it| *it < size / 2);
    few.chain([size / 2, size - size / 4, size - size / 16, size - 1])
        .filter(move |it| (1..size).contains(it))
}

/// Recipes that are simpler in one way each.
fn simpler<'a>(recipe: &Recipe<'a>) -> Vec<Recipe<'a>> {
    let mut all = Vec::new();
    let mut add = |change: &dyn Fn(&mut Recipe<'a>)| {
        all.push(recipe.clone());
        all.last_mut().into_iter().for_each(change);
    };
    if !recipe.batch.is_empty() {
        add(&|it| _ = it.batch.pop());
    }
    for (axis, size) in recipe.batch.iter().enumerate() {
        smaller(*size as i64).for_each(|size| add(&|it| it.batch[axis] = size as usize));
    }
    for (slot, own) in recipe.dims.iter().enumerate() {
        smaller(*own).for_each(|size| add(&|it| it.dims[slot] = size));
        // A constraint may tie sizes together.
        smaller(*own).for_each(|size| {
            add(&|it| it.dims.iter_mut().filter(|it| **it == *own).for_each(|it| *it = size))
        });
    }
    smaller(recipe.free as i64).for_each(|size| add(&|it| it.free = size as usize));
    for (at, input) in recipe.schema.inputs().iter().enumerate() {
        match &input.kind {
            Kind::Scalar(it) if recipe.literals[at] != usual(it, recipe.dtype) => {
                add(&|own| own.literals[at] = usual(it, recipe.dtype))
            }
            Kind::Tensor(it) if recipe.counts[at] > usize::from(it.arity != Arity::Optional) => {
                add(&|own| own.counts[at] -= 1)
            }
            _ => {}
        }
    }
    if recipe.style != Style::Plain {
        add(&|it| it.style = Style::Plain);
    }
    all.dedup_by(|a, b| {
        (&a.dims, &a.batch, a.free, &a.literals, &a.counts, a.style)
            == (&b.dims, &b.batch, b.free, &b.literals, &b.counts, b.style)
    });
    all
}

impl Examiner<'_> {
    fn shows(&self, recipe: &Recipe<'_>, kind: &str) -> Result<Option<Fault>> {
        let case = recipe.case()?;
        let mut last = None;
        // A race must show often, or the saved case would seldom repeat it.
        for _ in 0..if kind == "not repeatable" { 3 } else { 1 } {
            match self.examine(&case, kind == "wrong gradient", 0) {
                Err(Stop::Found(found)) if found.kind == kind => last = Some(found),
                Err(Stop::Error(error)) => return Err(error),
                _ => return Ok(None),
            }
        }
        Ok(last)
    }

    pub(super) fn shrink<'a>(
        &self,
        mut recipe: Recipe<'a>,
        mut found: Fault,
    ) -> Result<(Recipe<'a>, Fault)> {
        let start = Instant::now();
        self.pool.set_timeout(if found.kind == "hang" {
            self.timeout.min(HANG)
        } else {
            self.timeout
        });
        let shrunk = (|| {
            'simplify: loop {
                for candidate in
                    simpler(&recipe).into_iter().filter(|it| it.is_valid(&Goal::default()))
                {
                    // The fault may need certain elements, which move when the sizes do.
                    for seed in (candidate.seed..).take(3) {
                        let candidate = Recipe { seed, ..candidate.clone() };
                        if start.elapsed() > BUDGET {
                            return Ok(());
                        } else if let Some(again) = self.shows(&candidate, found.kind)? {
                            (recipe, found) = (candidate, again);
                            continue 'simplify;
                        }
                    }
                }
                return Ok(());
            }
        })();
        self.pool.set_timeout(self.timeout);
        shrunk.map(|()| (recipe, found))
    }
}
