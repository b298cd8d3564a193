//! Conditions on a call: those of `where`, of an output's `if`, and of a kernel's `when`.

use crate::display::join;
use crate::{Dim, Literal};
use opdock_abi::DLDataType;
use std::cmp::Ordering;
use std::fmt;

/// Tests joined by `and` and `or`, of which `and` binds more tightly.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub(crate) alternatives: Vec<Vec<Test>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    Compare(Operand, Comparison, Operand),
    /// Tests that the input at this position is neither none nor false, or with `not`, that it is.
    IsSet {
        name: String,
        at: usize,
        expected: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand {
    Size(Dim),
    /// A parameter that is not a size, by position.
    Parameter(String, usize),
    /// A dtype variable, by position.
    Variable(String, usize),
    Literal(Literal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    AtMost,
    AtLeast,
    Less,
    Greater,
}

impl Comparison {
    /// Longer signs come first, so that `<=` is not read as `<`.
    pub(crate) const SIGNS: [(&str, Self); 6] = [
        ("==", Self::Equal),
        ("!=", Self::Unequal),
        ("<=", Self::AtMost),
        (">=", Self::AtLeast),
        ("<", Self::Less),
        (">", Self::Greater),
    ];

    /// Values that have no order, such as a NaN and a number, are only unequal.
    fn accepts(self, order: Option<Ordering>) -> bool {
        order.map_or(self == Self::Unequal, |order| match self {
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::AtMost => order.is_le(),
            Self::AtLeast => order.is_ge(),
            Self::Less => order.is_lt(),
            Self::Greater => order.is_gt(),
        })
    }
}

/// A value in a call, reduced to what a condition can test.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is named after its type")]
pub enum Fact<'a> {
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'a str),
    DType(DLDataType),
    /// A tensor, a list, a device or an object.
    Other,
}

impl Literal {
    /// The literal as a condition sees it, or `None` for `none`.
    pub fn as_fact(&self) -> Option<Fact<'_>> {
        Some(match self {
            Self::None => return None,
            Self::Bool(flag) => Fact::Bool(*flag),
            Self::Int(number) => Fact::Int(*number as i64),
            Self::Float(number) => Fact::Float(*number),
            Self::Str(text) => Fact::Str(text),
            Self::DType(dtype) => Fact::DType(*dtype),
            Self::Device(_) | Self::List(_) => Fact::Other,
        })
    }
}

impl Fact<'_> {
    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => Some(left.cmp(&right)),
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(&right),
            (Self::Int(left), Self::Float(right)) => (left as f64).partial_cmp(&right),
            (Self::Float(left), Self::Int(right)) => left.partial_cmp(&(right as f64)),
            _ => (self == other).then_some(Ordering::Equal),
        }
    }
}

/// What is known of one call. Each answer is `None` for what the call leaves out.
pub trait Facts {
    /// The value of the dimension name at this position.
    fn dim(&self, slot: usize) -> Option<i64>;
    /// The value of the dtype variable at this position.
    fn dtype(&self, variable: usize) -> Option<DLDataType>;
    /// The input at this position.
    fn input(&self, at: usize) -> Option<Fact<'_>>;
}

impl Operand {
    fn is_known(&self, facts: &impl Facts) -> bool {
        match self {
            Self::Size(dim) => dim.is_known(&|slot| facts.dim(slot).is_some()),
            _ => self.value(facts).is_some(),
        }
    }

    fn value<'a>(&'a self, facts: &'a impl Facts) -> Option<Fact<'a>> {
        match self {
            Self::Size(dim) => dim.value(&|slot| facts.dim(slot)).map(Fact::Int),
            Self::Parameter(_, at) => facts.input(*at),
            Self::Variable(_, at) => facts.dtype(*at).map(Fact::DType),
            Self::Literal(literal) => literal.as_fact(),
        }
    }
}

impl Test {
    fn holds(&self, facts: &impl Facts, if_left_out: bool) -> bool {
        match self {
            Self::IsSet { at, expected, .. } => {
                facts.input(*at).is_some_and(|it| it != Fact::Bool(false)) == *expected
            }
            Self::Compare(left, comparison, right) => match (left.value(facts), right.value(facts))
            {
                (Some(left), Some(right)) => comparison.accepts(left.order(right)),
                // A side has no value: it was left out, or it overflowed or divided by zero.
                _ => if_left_out && !(left.is_known(facts) && right.is_known(facts)),
            },
        }
    }
}

impl Condition {
    /// Whether it is true of a call. A comparison with something that the call left out is false.
    pub fn holds(&self, facts: &impl Facts) -> bool {
        self.evaluate(facts, false)
    }

    /// Like [`Condition::holds`], but a comparison with something that the call left out is true.
    pub fn allows(&self, facts: &impl Facts) -> bool {
        self.evaluate(facts, true)
    }

    fn evaluate(&self, facts: &impl Facts, if_left_out: bool) -> bool {
        self.alternatives.iter().any(|all| all.iter().all(|test| test.holds(facts, if_left_out)))
    }

    fn operands(&self) -> impl Iterator<Item = &Operand> {
        let pairs = self.alternatives.iter().flatten().filter_map(|test| match test {
            Test::Compare(left, _, right) => Some([left, right]),
            Test::IsSet { .. } => None,
        });
        pairs.flatten()
    }

    /// The positions of the dimension names in it.
    pub fn slots(&self) -> Vec<usize> {
        let slots = |operand: &Operand| match operand {
            Operand::Size(dim) => dim.slots(),
            _ => Vec::new(),
        };
        self.operands().flat_map(slots).collect()
    }

    /// The values in a call of what it compares, and of each part of its arithmetic.
    pub fn terms(&self, facts: &impl Facts) -> Vec<Literal> {
        fn add(dim: &Dim, facts: &impl Facts, terms: &mut Vec<Literal>) {
            terms.extend(dim.value(&|slot| facts.dim(slot)).map(|it| Literal::Int(it.into())));
            if let Dim::Computed(left, _, right) = dim {
                [left, right].into_iter().for_each(|part| add(part, facts, terms));
            }
        }
        let mut terms = Vec::new();
        for operand in self.operands() {
            match (operand, operand.value(facts)) {
                (Operand::Size(dim), _) => add(dim, facts, &mut terms),
                (Operand::Literal(literal), _) => terms.push(literal.clone()),
                (_, Some(Fact::Int(number))) => terms.push(Literal::Int(number.into())),
                (_, Some(Fact::Float(number))) => terms.push(Literal::Float(number)),
                _ => {}
            }
        }
        terms
    }

    /// The positions of the dtype variables in it.
    pub fn variables(&self) -> Vec<usize> {
        let position = |operand: &Operand| match operand {
            Operand::Variable(_, at) => Some(*at),
            _ => None,
        };
        self.operands().filter_map(position).collect()
    }

    /// The positions of the inputs in it, apart from those that are sizes.
    pub fn inputs(&self) -> Vec<usize> {
        let flags = self.alternatives.iter().flatten().filter_map(|test| match test {
            Test::IsSet { at, .. } => Some(*at),
            Test::Compare(..) => None,
        });
        let compared = self.operands().filter_map(|operand| match operand {
            Operand::Parameter(_, at) => Some(*at),
            _ => None,
        });
        flags.chain(compared).collect()
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(dim) => dim.fmt(f),
            Self::Parameter(name, _) | Self::Variable(name, _) => f.write_str(name),
            Self::Literal(literal) => literal.fmt(f),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IsSet { name, expected: true, .. } => f.write_str(name),
            Self::IsSet { name, .. } => write!(f, "not {name}"),
            Self::Compare(left, comparison, right) => {
                write!(f, "{left} {} {right}", Comparison::SIGNS[*comparison as usize].0)
            }
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(self.alternatives.iter().map(|all| join(all, " and ")), " or "))
    }
}
