//! Tensors as the parameters of Rust functions.

use crate::error::no_memory::try_collect;
use crate::{
    Array, Context, Described, Element, FromArg, Result, Tensor, TensorRef, TensorView,
    TensorViewMut, TypeSchema, Value,
};

#[inline]
fn readable(value: &Value) -> Result<&TensorRef> {
    value.as_tensor().ok_or_else(|| value.mismatch(<Tensor as Described>::schema))
}

#[inline]
fn writable(value: &Value) -> Result<&TensorRef> {
    let read_only = value.downcast_ref().is_some_and(Tensor::is_read_only);
    ensure!(!read_only, ValueError, "the tensor is read-only, but the function writes to it");
    readable(value)
}

macro_rules! tensor_params {
    ($([$($generics:tt)*] $type:ty => $item:ty, $writes:literal, |$value:ident| $take:expr;)*) => {$(
        impl<'p, $($generics)*> FromArg for $type {
            type Item<'a> = $item;
            const WRITES: bool = $writes;

            fn schema() -> TypeSchema {
                TypeSchema::named("DLTensor*")
            }

            #[inline]
            unsafe fn take<'a>($value: &'a Value) -> Result<$item> {
                $take
            }
        }

        crate::function::optional_param!([$($generics)*] $type);

        /// The tensors of a variadic input.
        impl<'p, $($generics)*> FromArg for Vec<$type> {
            type Item<'a> = Vec<$item>;
            const WRITES: bool = $writes;

            fn schema() -> TypeSchema {
                <Vec<Tensor> as Described>::schema()
            }

            unsafe fn take<'a>(value: &'a Value) -> Result<Vec<$item>> {
                // SAFETY: if `WRITES`, the caller has exclusive use of each tensor in the array.
                let take = |(at, item)| unsafe { <$type>::take(item) }.context(|| format!("item {at}"));
                try_collect(value.expect_ref::<Array>()?.iter().enumerate().map(take))
            }
        }
    )*};
}

tensor_params! {
    [T: Element] &'p [T] => &'a [T], false, |value| readable(value)?.as_slice();
    [] TensorView<'p> => TensorView<'a>, false, |value| Ok(readable(value)?.into());
    [T: Element] TensorView<'p, T> => TensorView<'a, T>, false, |value| TensorView::from(readable(value)?).typed();
    [T: Element] &'p mut [T] => &'a mut [T], true, |value| {
        // SAFETY: `slice_ptr` checks the elements, and `take`'s caller has exclusive use of them.
        Ok(unsafe { &mut *writable(value)?.slice_ptr()? })
    };
    [] TensorViewMut<'p> => TensorViewMut<'a>, true, |value| {
        // SAFETY: the caller of `take` may write the tensor, and nothing else uses it meanwhile.
        unsafe { TensorViewMut::from_ref(writable(value)?) }
    };
    [T: Element] TensorViewMut<'p, T> => TensorViewMut<'a, T>, true, |value| {
        // SAFETY: the caller of `take` may write the tensor, and nothing else uses it meanwhile.
        unsafe { TensorViewMut::from_ref(writable(value)?) }?.typed()
    };
}
