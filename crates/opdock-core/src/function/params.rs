//! The parameter and return types of Rust functions, and the checks before their bodies run.

use super::args::for_each_arity;
use super::{Call, Function};
use crate::value::json_literal;
use crate::{Described, Error, FromValue, Result, TypeSchema, Value};

/// A type that a Rust function of the ABI can take.
///
/// That is any [`FromValue`] type, `&str`, a reference to a value or an object, or a tensor as
/// `&[T]`, `&mut [T]`, [`TensorView`](crate::TensorView) or
/// [`TensorViewMut`](crate::TensorViewMut). Strings and tensors may be in an `Option`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parameter of a function of the ABI",
    label = "unsupported parameter type",
    note = "use a number, `bool`, `&str`, `String`, `Option`, `Vec`, a map, `Function`, `&[T]`, \
            `&mut [T]`, a tensor, a tensor view or an object"
)]
pub trait FromArg {
    /// The type, borrowing from the call.
    type Item<'a>;
    /// Whether the function gets to write to the argument.
    const WRITES: bool = false;

    /// The type as metadata names it.
    fn schema() -> TypeSchema;

    /// Converts an argument. Fails if its type differs, or if the value does not fit this one.
    ///
    /// # Safety
    /// If `WRITES`, the caller may write the argument, and nothing else uses it meanwhile.
    unsafe fn take(value: &Value) -> Result<Self::Item<'_>>;
}

impl<T: FromValue> FromArg for T {
    type Item<'a> = T;

    fn schema() -> TypeSchema {
        T::schema()
    }

    #[inline]
    unsafe fn take(value: &Value) -> Result<T> {
        value.get()
    }
}

impl FromArg for &str {
    type Item<'a> = &'a str;

    fn schema() -> TypeSchema {
        <String as Described>::schema()
    }

    #[inline]
    unsafe fn take(value: &Value) -> Result<&str> {
        value.to_str()
    }
}

impl FromArg for &Value {
    type Item<'a> = &'a Value;

    fn schema() -> TypeSchema {
        <Value as Described>::schema()
    }

    #[inline]
    unsafe fn take(value: &Value) -> Result<&Value> {
        Ok(value)
    }
}

impl FromArg for &crate::Object {
    type Item<'a> = &'a crate::Object;

    fn schema() -> TypeSchema {
        <crate::Object as Described>::schema()
    }

    #[inline]
    unsafe fn take(value: &Value) -> Result<&crate::Object> {
        value.as_object().ok_or_else(|| value.mismatch(<Self as FromArg>::schema))
    }
}

/// Lets a borrowing parameter be optional. A blanket impl would overlap that of `FromValue`.
macro_rules! optional_param {
    ([$($generics:tt)*] $type:ty) => {
        impl<'p, $($generics)*> $crate::FromArg for Option<$type> {
            type Item<'a> = Option<<$type as $crate::FromArg>::Item<'a>>;
            const WRITES: bool = <$type as $crate::FromArg>::WRITES;

            fn schema() -> $crate::TypeSchema {
                $crate::TypeSchema::generic("Optional", vec![<$type as $crate::FromArg>::schema()])
            }

            #[inline]
            unsafe fn take(value: &$crate::Value) -> $crate::Result<Self::Item<'_>> {
                // SAFETY: `WRITES` is the inner type's, so the access is exclusive if it writes.
                (!value.is_none()).then(|| unsafe { <$type as $crate::FromArg>::take(value) }).transpose()
            }
        }
    };
}
pub(crate) use optional_param;

optional_param!([] &'p str);

/// A type that a Rust function of the ABI can return: anything that is `Into<Value>`, an object
/// type, or a `Result` of those.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be returned from a function of the ABI",
    label = "unsupported return type",
    note = "return `()`, a number, `String`, `Option`, `Vec`, a tuple, a map, `Function`, `Tensor`, \
            an object, or a `Result` of one"
)]
pub trait Return {
    /// The type as metadata names it.
    fn schema() -> TypeSchema;

    /// Converts a result. Fails if it is an `Err`, or if its object cannot be made.
    fn into_result(self) -> Result<Value>;
}

impl<T: Into<Value> + Described> Return for T {
    fn schema() -> TypeSchema {
        T::schema()
    }

    #[inline]
    fn into_result(self) -> Result<Value> {
        Ok(self.into())
    }
}

impl<T: Return, E: Into<Error>> Return for Result<T, E> {
    fn schema() -> TypeSchema {
        T::schema()
    }

    #[inline]
    fn into_result(self) -> Result<Value> {
        self.map_err(Into::into)?.into_result()
    }
}

/// The names that errors and metadata use for a function and its parameters.
#[derive(Clone, Copy, Default)]
pub struct Naming<Name = &'static str> {
    /// Empty for a closure that has none.
    pub name: Name,
    /// Empty if they are unknown.
    pub params: &'static [&'static str],
}

impl<Name: AsRef<str>> Naming<Name> {
    fn describe(&self, index: usize) -> String {
        self.params
            .get(index)
            .map_or_else(|| format!("argument {index}"), |name| format!("argument `{name}`"))
    }

    fn named(&self, error: Error) -> Error {
        match self.name.as_ref() {
            "" => error,
            name => error.prefixed(name),
        }
    }

    /// Checks the number of arguments.
    #[inline(always)]
    pub fn check_count(&self, call: &Call<'_>, wanted: usize) -> Result<()> {
        if call.len() == wanted { Ok(()) } else { Err(self.wrong_count(wanted, call.len())) }
    }

    #[cold]
    #[inline(never)]
    fn wrong_count(&self, wanted: usize, given: usize) -> Error {
        let plural = if wanted == 1 { "" } else { "s" };
        let names = if self.params.is_empty() {
            String::new()
        } else {
            format!(" ({})", self.params.join(", "))
        };
        self.named(error!(TypeError, "expected {wanted} argument{plural}{names}, got {given}"))
    }

    /// Checks and converts one argument.
    ///
    /// # Safety
    /// Each index is taken once, and the call is not otherwise used.
    #[inline(always)]
    pub unsafe fn take<'a, P: FromArg>(
        &self,
        call: &Call<'a>,
        index: usize,
    ) -> Result<P::Item<'a>> {
        let value = &call.args()[index];
        if P::WRITES {
            let other = call.overlapping(index);
            if other.is_some() || !call.may_write(index) && value.tensors().next().is_some() {
                return Err(self.cannot_write(index, other));
            }
        }
        // SAFETY: the caller allows writing, and no other argument reaches the same memory.
        unsafe { P::take(value) }.map_err(|error| self.in_argument(index, error))
    }

    #[cold]
    #[inline(never)]
    fn in_argument(&self, index: usize, error: Error) -> Error {
        self.named(error.prefixed(self.describe(index)))
    }

    #[cold]
    #[inline(never)]
    fn cannot_write(&self, index: usize, overlapping: Option<usize>) -> Error {
        let reason = match overlapping {
            Some(other) => format!("it overlaps {}", self.describe(other)),
            None => "it was not passed as `&mut`".to_owned(),
        };
        self.named(error!(ValueError, "{} is written, but {reason}", self.describe(index)))
    }

    /// The function's metadata, from each parameter's type and whether it is written.
    pub fn metadata(&self, params: &[(TypeSchema, bool)], returns: &TypeSchema) -> String {
        function_metadata(self.params, params, returns)
    }
}

/// A function's metadata, from each parameter's name and type, and whether it is written.
pub fn function_metadata(
    names: &[&str],
    params: &[(TypeSchema, bool)],
    returns: &TypeSchema,
) -> String {
    let join = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(",");
    let schema = format!(
        r#"{{"type":"ffi.Function","named_args":{{"return":[{}],"params":[{}]}}}}"#,
        returns.to_json(),
        join(&mut params.iter().map(|(schema, _)| schema.to_json())),
    );
    format!(
        r#"{{"type_schema":{},"param_names":[{}],"written_params":[{}]}}"#,
        json_literal(&schema),
        join(&mut names.iter().map(|name| json_literal(name).to_string())),
        join(&mut (0..params.len()).filter(|at| params[*at].1).map(|at| at.to_string())),
    )
}

/// A closure of up to 16 [`FromArg`]s that returns a [`Return`] and is `Send`, `Sync` and `'static`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a function of the ABI",
    note = "give each parameter a supported type, and capture only what is `Send + Sync + 'static`"
)]
pub trait IntoFunction<Params>: Send + Sync + 'static {
    #[doc(hidden)]
    fn into_function(self, name: Option<&str>) -> Function;
    #[doc(hidden)]
    fn metadata() -> String;
}

type Describe = fn() -> TypeSchema;

fn closure_metadata(params: &[(Describe, bool)], returns: Describe) -> String {
    let params: Vec<_> = params.iter().map(|(schema, writes)| (schema(), *writes)).collect();
    function_metadata(&[], &params, &returns())
}

macro_rules! closures {
    ($($name:ident $at:tt)*) => {
        // The first bound lets the compiler infer the types. The second, which is the one that is
        // called, keeps the closure from holding on to a borrowed argument.
        impl<Body, Out: Return, $($name: FromArg),*> IntoFunction<fn($($name),*) -> Out> for Body
        where
            Body: Fn($($name),*) -> Out + for<'a> Fn($($name::Item<'a>),*) -> Out + Send + Sync + 'static,
        {
            fn into_function(self, name: Option<&str>) -> Function {
                #[inline(always)]
                fn run<Out, $($name),*>(body: impl Fn($($name),*) -> Out, _args: ($($name,)*)) -> Out {
                    body($(_args.$at),*)
                }
                let signature = Naming::<Box<str>> { name: name.unwrap_or_default().into(), params: &[] };
                Function::variadic(#[inline(always)] move |call| {
                    signature.check_count(&call, <[usize]>::len(&[$($at),*]))?;
                    // SAFETY: each index is taken once, and the closure does not get the `Call`.
                    let args = ($(unsafe { signature.take::<$name>(&call, $at) }?,)*);
                    run::<Out, $($name::Item<'_>),*>(&self, args).into_result()
                })
            }

            fn metadata() -> String {
                closure_metadata(&[$(($name::schema, $name::WRITES)),*], Out::schema)
            }
        }
    };
}
for_each_arity!(closures);
