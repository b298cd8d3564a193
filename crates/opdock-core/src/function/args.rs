//! The caller's side: Rust values as arguments.

use crate::error::no_memory::catching;
use crate::{Array, Context, Object, Result, Tensor, TensorRef, TensorView, TensorViewMut, Value};
use opdock_abi::*;
use std::marker::PhantomData;

/// One argument, for building a call whose arguments are known only at run time.
pub struct Arg<'a> {
    raw: TVMFFIAny,
    /// Keeps the object alive, if the argument was converted to one.
    owner: Option<Object>,
    writable: bool,
    /// It may be written only while it is the one reference to its tensors.
    needs_sole_owner: bool,
    _borrow: PhantomData<&'a ()>,
}

impl<'a> Arg<'a> {
    /// Converts anything that can be an argument. Fails for `&mut` of a tensor that is shared or
    /// read-only, or if memory runs out.
    #[inline]
    pub fn new(argument: impl IntoArg<'a>) -> Result<Self> {
        argument.into_arg()
    }

    /// Passes `value` on as an argument that the function may write to.
    ///
    /// # Safety
    /// If it is a tensor, the caller may write it, and nothing else uses it during `'a`.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn writable(value: &'a Value) -> Self {
        let mut arg = Self::borrowed(*value.as_raw(), true);
        arg.needs_sole_owner = value.downcast_ref().is_some_and(Tensor::is_writable)
            || value.downcast_ref().is_some_and(is_sole_way_to_items);
        arg
    }

    #[inline]
    fn borrowed(raw: TVMFFIAny, writable: bool) -> Self {
        Self { raw, owner: None, writable, needs_sole_owner: false, _borrow: PhantomData }
    }

    /// Fails if a writable tensor has been cloned since, through `value` or by an earlier callee.
    #[inline(always)]
    fn check_still_exclusive(&self) -> Result<()> {
        if self.needs_sole_owner { self.check_sole_owner() } else { Ok(()) }
    }

    #[inline]
    fn check_sole_owner(&self) -> Result<()> {
        match self.value().downcast_ref::<Tensor>() {
            Some(tensor) => tensor.check_writable()?,
            None => ensure!(
                self.value().downcast_ref().is_some_and(is_sole_way_to_items),
                ValueError,
                "cannot write to the tensors: one of them is shared"
            ),
        }
        Ok(())
    }

    /// The C form, and whether the caller now owns its object.
    #[doc(hidden)]
    #[inline(always)]
    pub fn into_raw(self) -> (TVMFFIAny, bool) {
        (self.raw, self.owner.map(Object::into_raw).is_some())
    }

    #[inline]
    fn tensor(tensor: &'a TensorRef, writable: bool) -> Result<Self> {
        Ok(Self::borrowed(TVMFFIAny::from_ptr(kTVMFFIDLTensorPtr, tensor), writable))
    }

    /// The argument, as the function will see it.
    #[inline]
    pub fn value(&self) -> &Value {
        // SAFETY: `self` owns or borrows all that the value points to.
        unsafe { &Value::borrow_raw(std::slice::from_ref(&self.raw))[0] }
    }

    /// Whether the function may write to it.
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.writable
    }
}

/// Whether nothing else refers to an array, or to any object in it.
fn is_sole_way_to_items(array: &Array) -> bool {
    array.as_object().is_unique()
        && array.iter().filter_map(Value::as_object).all(Object::is_unique)
}

impl std::fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", if self.writable { "mut " } else { "" }, self.value())
    }
}

/// Something that can be passed to a function: anything that is `Into<Value>`, or a reference to a
/// value, an object or a tensor. A mutable reference lets the function write to a tensor.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a function of the ABI",
    note = "pass a number, a string, a collection, or a reference to a tensor, a view or an object"
)]
pub trait IntoArg<'a> {
    /// Converts to an argument. Fails for `&mut` of a tensor that is shared or read-only.
    fn into_arg(self) -> Result<Arg<'a>>;
}

impl<'a, T: Into<Value>> IntoArg<'a> for T {
    #[inline]
    fn into_arg(self) -> Result<Arg<'a>> {
        let value = catching(|| self.into())?;
        let arg = Arg::borrowed(*value.as_raw(), false);
        Ok(Arg { owner: value.into_object(), ..arg })
    }
}

impl<'a> IntoArg<'a> for Arg<'a> {
    #[inline(always)]
    fn into_arg(self) -> Result<Arg<'a>> {
        self.check_still_exclusive()?;
        Ok(self)
    }
}

impl<'a> IntoArg<'a> for &'a Value {
    #[inline]
    fn into_arg(self) -> Result<Arg<'a>> {
        // A callee may take the object out of an rvalue reference, so it gets the object instead.
        self.as_object().map_or(Ok(Arg::borrowed(*self.as_raw(), false)), IntoArg::into_arg)
    }
}

impl<'a> IntoArg<'a> for &'a Object {
    #[inline]
    fn into_arg(self) -> Result<Arg<'a>> {
        Ok(Arg::borrowed(TVMFFIAny::from_ptr(self.type_index(), self.as_raw()), false))
    }
}

impl<'a> IntoArg<'a> for &'a mut Tensor {
    #[inline]
    fn into_arg(self) -> Result<Arg<'a>> {
        self.check_writable()?;
        let raw = TVMFFIAny::from_ptr(kTVMFFITensor, self.as_object().as_raw());
        Ok(Arg { needs_sole_owner: true, ..Arg::borrowed(raw, true) })
    }
}

/// An array of tensors that the function may write.
impl<'a> IntoArg<'a> for &'a mut [Tensor] {
    fn into_arg(self) -> Result<Arg<'a>> {
        // Each item is a new tensor, so that its count shows whether anyone has a clone or a view.
        let items = self.iter().enumerate().map(|(at, tensor)| {
            tensor.check_writable().context(|| format!("item {at}"))?;
            Ok(tensor.alias().into())
        });
        let array = Array::try_from_items(items)?.into_arg()?;
        Ok(Arg { writable: true, needs_sole_owner: true, ..array })
    }
}

impl<'a> IntoArg<'a> for &'a mut Vec<Tensor> {
    fn into_arg(self) -> Result<Arg<'a>> {
        self.as_mut_slice().into_arg()
    }
}

impl<'a, const N: usize> IntoArg<'a> for &'a mut [Tensor; N] {
    fn into_arg(self) -> Result<Arg<'a>> {
        self.as_mut_slice().into_arg()
    }
}

impl<'a> IntoArg<'a> for &'a TensorRef {
    #[inline]
    fn into_arg(self) -> Result<Arg<'a>> {
        Arg::tensor(self, false)
    }
}

impl<'a, T> IntoArg<'a> for &'a TensorView<'_, T> {
    #[inline]
    fn into_arg(self) -> Result<Arg<'a>> {
        Arg::tensor(self, false)
    }
}

impl<'a, T> IntoArg<'a> for &'a TensorViewMut<'_, T> {
    #[inline]
    fn into_arg(self) -> Result<Arg<'a>> {
        Arg::tensor(self, false)
    }
}

impl<'a, T> IntoArg<'a> for &'a mut TensorViewMut<'_, T> {
    #[inline]
    fn into_arg(self) -> Result<Arg<'a>> {
        Arg::tensor(self, true)
    }
}

/// All the arguments of a call: a tuple of [`IntoArg`], a slice of values, or a vector of [`Arg`].
///
/// # Safety
/// `apply` passes valid arguments, and a mask with bits only for those that may be written.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of arguments",
    note = "write a tuple: `()`, `(x,)` or `(x, y)`"
)]
pub unsafe trait Args {
    #[doc(hidden)]
    fn apply<R>(self, call: impl FnOnce(&[TVMFFIAny], u64) -> Result<R>) -> Result<R>;
}

#[inline(always)]
fn writable_bits(args: &[Arg<'_>]) -> u64 {
    args.iter().take(64).enumerate().fold(0, |bits, (at, arg)| bits | u64::from(arg.writable) << at)
}

// SAFETY: borrowed values are valid, and the mask of writable arguments is empty.
unsafe impl Args for &[Value] {
    #[inline]
    fn apply<R>(self, call: impl FnOnce(&[TVMFFIAny], u64) -> Result<R>) -> Result<R> {
        if self.iter().any(|value| value.type_index() == kTVMFFIObjectRValueRef) {
            return self.iter().map(Arg::new).collect::<Result<Vec<_>>>()?.apply(call);
        }
        // SAFETY: `Value` has the same layout.
        call(unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), self.len()) }, 0)
    }
}

// SAFETY: each `Arg` is valid and knows whether it may be written. The borrow is exclusive.
unsafe impl Args for &mut [Arg<'_>] {
    #[inline]
    fn apply<R>(self, call: impl FnOnce(&[TVMFFIAny], u64) -> Result<R>) -> Result<R> {
        for (at, arg) in self.iter().enumerate() {
            arg.check_still_exclusive().context(|| format!("argument {at}"))?;
        }
        let mut on_stack = [TVMFFIAny::NONE; 16];
        let Some(raw) = on_stack.get_mut(..self.len()) else {
            return call(&self.iter().map(|arg| arg.raw).collect::<Vec<_>>(), writable_bits(self));
        };
        raw.iter_mut().zip(&*self).for_each(|(raw, arg)| *raw = arg.raw);
        call(raw, writable_bits(self))
    }
}

// SAFETY: each `Arg` is valid and knows whether it may be written. The vector is owned.
unsafe impl Args for Vec<Arg<'_>> {
    fn apply<R>(mut self, call: impl FnOnce(&[TVMFFIAny], u64) -> Result<R>) -> Result<R> {
        self.as_mut_slice().apply(call)
    }
}

/// The arguments of a method, after the object that it is called on.
pub(crate) struct WithReceiver<'a, A>(pub(crate) &'a Object, pub(crate) A);

// SAFETY: the receiver is valid and not writable, and the mask shifts along with the arguments.
unsafe impl<A: Args> Args for WithReceiver<'_, A> {
    fn apply<R>(self, call: impl FnOnce(&[TVMFFIAny], u64) -> Result<R>) -> Result<R> {
        let receiver = self.0.into_arg()?;
        self.1.apply(|args, writable| call(&[&[receiver.raw], args].concat(), writable << 1))
    }
}

macro_rules! tuple_args {
    ($($name:ident $at:tt)*) => {
        // SAFETY: each `Arg` is valid and knows whether it may be written.
        unsafe impl<'a, $($name: IntoArg<'a>),*> Args for ($($name,)*) {
            #[inline(always)]
            fn apply<Out>(self, call: impl FnOnce(&[TVMFFIAny], u64) -> Result<Out>) -> Result<Out> {
                // Each `Arg` is destructured at once. Kept whole until its drop, it would be
                // spilled to the stack.
                $(
                    let Arg { raw, writable, owner: _owner, .. } = self.$at.into_arg().context(|| concat!("argument ", $at))?;
                    #[allow(non_snake_case, reason = "named after its type")]
                    let $name = (raw, writable);
                )*
                call(&[$($name.0),*], 0 $(| u64::from($name.1) << $at)*)
            }
        }
    };
}

/// Applies a macro to each prefix of a list of names and positions.
macro_rules! for_each_arity {
    ($apply:ident) => {
        $crate::function::args::for_each_arity!($apply [] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
    };
    ($apply:ident [$($done:tt)*] $name:ident $at:tt $($rest:tt)*) => {
        $apply!($($done)*);
        $crate::function::args::for_each_arity!($apply [$($done)* $name $at] $($rest)*);
    };
    ($apply:ident [$($done:tt)*]) => {
        $apply!($($done)*);
    };
}
pub(super) use for_each_arity;

for_each_arity!(tuple_args);
