//! What can be passed to an op.

use candle_core::{Tensor, Var};
use opdock::Value;

/// A tensor, a slice of them for a variadic input, or a parameter.
#[derive(Clone)]
pub struct Argument<'a>(pub(crate) Kind<'a>);

#[derive(Clone)]
pub(crate) enum Kind<'a> {
    One(&'a Tensor),
    Many(&'a [Tensor]),
    Plain(Value),
}

impl<'a> Argument<'a> {
    #[inline]
    pub(crate) fn tensors(&self) -> &'a [Tensor] {
        match self.0 {
            Kind::One(tensor) => std::slice::from_ref(tensor),
            Kind::Many(tensors) => tensors,
            Kind::Plain(_) => &[],
        }
    }
}

macro_rules! arguments {
    ($([$($generics:tt)*] $value:ident: $type:ty => $kind:expr;)*) => {$(
        impl<'a, $($generics)*> From<$type> for Argument<'a> {
            #[inline]
            fn from($value: $type) -> Self {
                Self($kind)
            }
        }
    )*};
    ($($type:ty),*) => { arguments!($([] value: $type => Kind::Plain(value.into());)*); };
}

arguments! {
    [] tensor: &'a Tensor => Kind::One(tensor);
    [] variable: &'a Var => Kind::One(variable);
    [] tensors: &'a [Tensor] => Kind::Many(tensors);
    [] tensors: &'a Vec<Tensor> => Kind::Many(tensors);
    [const N: usize] tensors: &'a [Tensor; N] => Kind::Many(tensors);
    [T: Into<Argument<'a>>] value: Option<T> => value.map_or(Kind::Plain(Value::NONE), |it| it.into().0);
    [T: Into<Value>] items: Vec<T> => Kind::Plain(items.into());
    [] dtype: candle_core::DType => Kind::Plain(crate::storage::dtype_name(dtype).into());
}
arguments!(Value, (), bool, i32, i64, u32, u64, usize, f32, f64, &'a str, String);
