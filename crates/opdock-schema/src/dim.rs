//! The size of one axis, as an expression.

use std::fmt;

/// The size of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Any size, written `_`.
    Any,
    /// This size.
    Fixed(usize),
    /// A name, with its position among the schema's dimension names.
    Named(String, usize),
    /// A name whose value the data decides, with its position and its limit.
    Bounded(String, usize, Box<Dim>),
    /// Arithmetic on two sizes.
    Computed(Box<Dim>, Operator, Box<Dim>),
}

/// Arithmetic on sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operator {
    /// `+`.
    Add,
    /// `-`.
    Subtract,
    /// `*`.
    Multiply,
    /// `/`, which rounds down.
    Divide,
    /// `%`, which has the sign of its divisor.
    Remainder,
    /// `min(a, b)`.
    Min,
    /// `max(a, b)`.
    Max,
}

impl Operator {
    fn apply(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => {
                let rounded_up = left.checked_rem(right)? != 0 && (left < 0) != (right < 0);
                Some(left / right - i64::from(rounded_up))
            }
            Self::Remainder => {
                left.checked_sub(Self::Divide.apply(left, right)?.checked_mul(right)?)
            }
            Self::Min => Some(left.min(right)),
            Self::Max => Some(left.max(right)),
        }
    }

    /// How a schema writes it.
    pub fn sign(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
            Self::Min => "min",
            Self::Max => "max",
        }
    }
}

impl Dim {
    /// Combines two sizes, and does the arithmetic if both are fixed.
    pub(crate) fn compute(self, operator: Operator, other: Self) -> Self {
        let computed = Self::Computed(Box::new(self), operator, Box::new(other));
        computed.size(&|_| None).map_or(computed, Self::Fixed)
    }

    pub(crate) fn negated(self) -> Self {
        Self::Fixed(0).compute(Operator::Subtract, self)
    }

    /// The value, given that of each name by position. `None` if it is unknown or overflows.
    pub fn value(&self, names: &impl Fn(usize) -> Option<i64>) -> Option<i64> {
        match self {
            Self::Any => None,
            Self::Fixed(size) => i64::try_from(*size).ok(),
            Self::Named(_, slot) | Self::Bounded(_, slot, _) => names(*slot),
            Self::Computed(left, operator, right) => {
                operator.apply(left.value(names)?, right.value(names)?)
            }
        }
    }

    /// The size, given the value of each name by position. `None` if it is unknown or negative.
    pub fn size(&self, names: &impl Fn(usize) -> Option<i64>) -> Option<usize> {
        usize::try_from(self.value(names)?).ok()
    }

    /// Whether it has no `_`, and only names that are `known`.
    pub fn is_known(&self, known: &impl Fn(usize) -> bool) -> bool {
        match self {
            Self::Any => false,
            Self::Fixed(_) => true,
            Self::Named(_, slot) | Self::Bounded(_, slot, _) => known(*slot),
            Self::Computed(left, _, right) => left.is_known(known) && right.is_known(known),
        }
    }

    /// For an operation with one known side: the other side, the operator, the known side, and
    /// whether the unknown one is on the left. `None` if the operator cannot be inverted.
    fn unknown_side(
        &self,
        known: &impl Fn(usize) -> bool,
    ) -> Option<(&Self, Operator, &Self, bool)> {
        use Operator::*;
        match self {
            Self::Computed(_, Divide | Remainder | Min | Max, _) => None,
            Self::Computed(left, operator, right) if right.is_known(known) => {
                Some((left, *operator, right, true))
            }
            Self::Computed(left, operator, right) if left.is_known(known) => {
                Some((right, *operator, left, false))
            }
            _ => None,
        }
    }

    /// The one unknown name whose value follows from this size, as `D` does from `2 * D`.
    pub fn solvable(&self, known: &impl Fn(usize) -> bool) -> Option<usize> {
        match self {
            Self::Named(_, slot) => Some(*slot).filter(|slot| !known(*slot)),
            _ => self.unknown_side(known)?.0.solvable(known),
        }
    }

    /// The value of the [`solvable`](Self::solvable) name that would make this size `target`,
    /// if any does. `other` gives the value of a known part, and `undo` does the arithmetic.
    pub(crate) fn solve<T>(
        &self,
        target: T,
        known: &impl Fn(usize) -> bool,
        other: &impl Fn(&Self) -> Option<T>,
        undo: &impl Fn(T, Operator, T) -> Option<T>,
    ) -> Option<T> {
        let Some((unknown, operator, rest, is_left)) = self.unknown_side(known) else {
            return Some(target);
        };
        let rest = other(rest)?;
        let target = match operator {
            Operator::Add => undo(target, Operator::Subtract, rest),
            Operator::Subtract if is_left => undo(target, Operator::Add, rest),
            Operator::Subtract => undo(rest, Operator::Subtract, target),
            _ => undo(target, Operator::Divide, rest),
        };
        unknown.solve(target?, known, other, undo)
    }

    /// The value of the [`solvable`](Self::solvable) name that would make this size `target`.
    /// Dividing rounds, so the caller checks the answer.
    pub fn solve_number(
        &self,
        target: usize,
        names: &impl Fn(usize) -> Option<i64>,
    ) -> Option<i64> {
        let undo = |left, operator: Operator, right| operator.apply(left, right);
        let target = i64::try_from(target).ok()?;
        self.solve(target, &|slot| names(slot).is_some(), &|dim| dim.value(names), &undo)
    }

    /// The positions of the names in it.
    pub fn slots(&self) -> Vec<usize> {
        match self {
            Self::Named(_, slot) | Self::Bounded(_, slot, _) => vec![*slot],
            Self::Computed(left, _, right) => [left.slots(), right.slots()].concat(),
            _ => Vec::new(),
        }
    }

    /// How tightly it binds when it is printed: a sum least, and a single term most.
    fn precedence(&self) -> u8 {
        match self {
            Self::Computed(left, Operator::Subtract, _) if **left == Self::Fixed(0) => 2,
            Self::Computed(_, Operator::Add | Operator::Subtract, _) => 0,
            Self::Computed(_, Operator::Multiply | Operator::Divide | Operator::Remainder, _) => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (left, operator, right) = match self {
            Self::Any => return f.write_str("_"),
            Self::Fixed(size) => return size.fmt(f),
            Self::Named(name, _) => return f.write_str(name),
            Self::Bounded(name, _, limit) => return write!(f, "{name} <= {limit}"),
            Self::Computed(left, operator, right) => (left, *operator, right),
        };
        let operand = |dim: &Self, least: u8| {
            if dim.precedence() < least { format!("({dim})") } else { dim.to_string() }
        };
        let (sign, own) = (operator.sign(), self.precedence());
        match operator {
            Operator::Min | Operator::Max => write!(f, "{sign}({left}, {right})"),
            Operator::Subtract if own == 2 => write!(f, "-{}", operand(right, own)),
            _ => write!(f, "{} {sign} {}", operand(left, own), operand(right, own + 1)),
        }
    }
}
