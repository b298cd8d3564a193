//! Reading and writing a field that has one of the ABI's own representations.

use opdock_core::abi::*;
use opdock_core::internal::guard;
use opdock_core::{DType, Device, FromValue, Function, Object, Result, Value, fail};

/// How a field is kept in memory. Zeroed memory is a valid field of each kind.
#[derive(Clone, Copy)]
pub(super) struct Storage {
    pub(super) size: usize,
    pub(super) getter: TVMFFIFieldGetter,
    write: unsafe fn(*mut c_void, &Value) -> Result<()>,
}

unsafe extern "C" fn get<T: Clone + Into<Value>>(field: *mut c_void, out: *mut TVMFFIAny) -> c_int {
    guard(|| {
        // SAFETY: a getter is given its own field, and room for the result.
        unsafe { out.write((*field.cast::<T>()).clone().into().into_raw()) };
        Ok(())
    })
}

/// # Safety
/// `field` holds a `T` that nothing else is using.
unsafe fn write<T: FromValue>(field: *mut c_void, value: &Value) -> Result<()> {
    // SAFETY: `field` holds a `T` that nothing else uses. The old one is dropped after the swap.
    value.get::<T>().map(|value| drop(unsafe { field.cast::<T>().replace(value) }))
}

impl Storage {
    /// Only for a type that has the layout of its C form, and for which zero is valid.
    const fn of<T: Clone + Into<Value> + FromValue>() -> Self {
        Self { size: size_of::<T>(), getter: get::<T>, write: write::<T> }
    }

    pub(super) const NARROW_INTEGER: Self = Self::of::<i32>();

    /// The storage of a field whose declared type has this index.
    #[allow(non_upper_case_globals, reason = "C names")]
    pub(super) fn of_index(declared: i32) -> Result<Self> {
        Ok(match declared {
            kTVMFFIInt => Self::of::<i64>(),
            kTVMFFIBool => Self::of::<bool>(),
            kTVMFFIFloat => Self::of::<f64>(),
            kTVMFFIOpaquePtr => Self::of::<*mut c_void>(),
            kTVMFFIDataType => Self::of::<DType>(),
            kTVMFFIDevice => Self::of::<Device>(),
            kTVMFFIAny | kTVMFFINone => Self::of::<Value>(),
            kTVMFFIStaticObjectBegin.. => Self::of::<Option<Object>>(),
            _ => fail!(ValueError, "a field cannot have the type with index {declared}"),
        })
    }

    /// A setter that stores what `convert` makes of each value. It takes the field's address.
    pub(super) fn setter(
        self,
        convert: impl Fn(&Value) -> Result<Value> + Send + Sync + 'static,
    ) -> Function {
        Function::variadic(move |call| {
            call.refuse_safe_code("a field's setter")?;
            let [field, value] = call.args() else {
                fail!(TypeError, "a field's setter takes an address and a value");
            };
            // SAFETY: safe callers are refused, and any other passes a field of this storage that
            // nothing else is using.
            unsafe { (self.write)(field.get()?, &convert(value)?) }.map(Value::from)
        })
    }
}
