//! Whether bounded multiples of some steps can add up to a target.
//!
//! That is NP-complete, so the search has a budget. It splits the steps into small and large ones
//! at the point that leaves the fewest ways to share the target between the two groups. For slices
//! of one buffer, a split between two of the buffer's axes leaves at most two ways.

use smallvec::SmallVec;

/// Any multiple of `step` from 0 to `step * count`. The step is positive.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub(super) step: i64,
    pub(super) count: i64,
}

/// Terms, sorted by step. The largest sum that they can make is below 2^62.
#[derive(Default)]
pub(super) struct Terms(SmallVec<[Term; 16]>);

impl Terms {
    pub(super) fn add(&mut self, term: Term) {
        let at = self.0.iter().position(|known| known.step >= term.step).unwrap_or(self.0.len());
        match self.0.get_mut(at) {
            Some(known) if known.step == term.step => known.count += term.count,
            _ => self.0.insert(at, term),
        }
    }
}

/// The work that is left, in terms looked at.
pub(super) struct Budget(usize);

impl Budget {
    /// A budget that lasts a few milliseconds.
    pub(super) fn new() -> Self {
        Self(1 << 18)
    }

    /// Whether the terms can add up to `target`, or the budget ran out before that was known.
    pub(super) fn may_add_up(&mut self, terms: &Terms, target: i64) -> bool {
        self.search(&terms.0, target)
    }

    fn search(&mut self, terms: &[Term], target: i64) -> bool {
        if let [Term { step, count }] = *terms {
            return target % step == 0 && (0..=count).contains(&(target / step));
        }
        let mut best: Option<(usize, Shares)> = None;
        for border in (1..terms.len()).rev() {
            let Some(left) = self.0.checked_sub(terms.len()) else { return true };
            self.0 = left;
            let Some(shares) = Shares::of(terms.split_at(border), target) else { return false };
            if best.is_none_or(|(_, best)| shares.count < best.count) {
                best = Some((border, shares));
            }
            if shares.count <= 2 {
                break;
            }
        }
        let Some((border, Shares { first, gap, count })) = best else { return target == 0 };
        let (small, large) = terms.split_at(border);
        let mut shares = (0..count).map(|at| first + at * gap);
        shares.any(|share| self.search(small, target - share) && self.search(large, share))
    }
}

/// What the large terms might add up to: `count` values that are `gap` apart.
#[derive(Clone, Copy)]
struct Shares {
    first: i64,
    gap: i64,
    count: i64,
}

impl Shares {
    /// Each group's share is at most its largest sum, and a multiple of the gcd of its steps.
    fn of((small, large): (&[Term], &[Term]), target: i64) -> Option<Self> {
        let reach = |terms: &[Term]| terms.iter().map(|term| term.step * term.count).sum::<i64>();
        let unit = |terms: &[Term]| terms.iter().fold(0, |unit, term| gcd(term.step, unit));
        let (least, most) = ((target - reach(small)).max(0), target.min(reach(large)));
        let large_unit = unit(large);
        // From here on, a share is counted in the large terms' unit.
        let (least, most) = ((least + large_unit - 1) / large_unit, most.div_euclid(large_unit));
        if least > most {
            return None;
        }
        let (one, period) = solve_congruence(large_unit, target, unit(small))?;
        let first = least + (one - least).rem_euclid(period);
        (first <= most).then(|| Self {
            first: first * large_unit,
            gap: period.saturating_mul(large_unit),
            count: (most - first) / period + 1,
        })
    }
}

fn gcd(mut a: i64, mut b: i64) -> i64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// An `x` for which `factor * x - target` is a multiple of `modulus`, and the period of such `x`.
fn solve_congruence(factor: i64, target: i64, modulus: i64) -> Option<(i64, i64)> {
    // Euclid's algorithm, with `factor * x` congruent to `a`, and `factor * y` to `b`.
    let ((mut a, mut x), (mut b, mut y)) = ((factor, 1), (modulus, 0));
    while b != 0 {
        ((a, x), (b, y)) = ((b, y), (a % b, x - a / b * y));
    }
    let period = modulus / a;
    let one = || (i128::from(x) * i128::from(target / a) % i128::from(period)) as i64;
    (target % a == 0).then(|| (one(), period))
}
