//! An operator as a function of opdock's ABI.

use crate::Provider;
use crate::loans::Loans;
use crate::operator::Operator;
use crate::schema::{Schema, Type};
use crate::values::Item;
use opdock_core::internal::function_metadata;
use opdock_core::{Call, Context, Device, Result, TypeSchema, Value, ensure, error, fail};
use opdock_torch_abi::{Handle, ask};
use smallvec::SmallVec;
use std::ffi::c_void;

impl Operator {
    /// It takes the arguments in order, and gives the one result, an array of several, or none.
    pub(crate) fn call(&self, call: Call<'_>) -> Result<Value> {
        let blame = |error: opdock_core::Error| error.prefixed(&self.name);
        let schema = self.schema().map_err(blame)?;
        let mut loans = Loans::new(self.provider);
        let items = self
            .arguments(schema, &call, &mut loans)
            .map_err(|error| blame(error).with_note(self))?;
        let is_device = |at: &usize| *schema.arguments[*at].kind.item() == Type::Device;
        let named = || (0..call.len()).filter(is_device).find_map(|at| call[at].get().ok());
        let device = loans.device().or_else(named);
        self.run(schema, device, items, &mut loans).map_err(blame)
    }

    fn arguments<'a>(
        &self,
        schema: &'a Schema,
        call: &Call<'a>,
        loans: &mut Loans<'a>,
    ) -> Result<SmallVec<[Item; 12]>> {
        let (most, given) = (schema.arguments.len(), call.len());
        ensure!(given <= most, TypeError, "it takes at most {most} arguments, but got {given}");
        if let Some(Type::Other(name)) =
            schema.results.iter().map(|it| it.kind.item()).find(|it| matches!(it, Type::Other(_)))
        {
            fail!(NotImplementedError, "it returns a `{name}`, which opdock cannot take");
        }
        let mut items = SmallVec::new();
        for (at, slot) in schema.arguments.iter().enumerate() {
            let (name, value) = (&slot.name, call.args().get(at).or(slot.default.as_ref()));
            let value = value.ok_or_else(|| error!(TypeError, "`{name}` is missing"))?;
            let is_allowed = !slot.is_written || value.is_none() || call.may_write(at);
            ensure!(is_allowed, ValueError, "`{name}` is written, but was not passed as `&mut`");
            loans.argument = name;
            items.push(
                Item::of(loans, &slot.kind, value, slot.is_written)
                    .context(|| format!("`{name}`"))?,
            );
        }
        Ok(items)
    }

    fn run(
        &self,
        schema: &Schema,
        device: Option<Device>,
        items: SmallVec<[Item; 12]>,
        loans: &mut Loans<'_>,
    ) -> Result<Value> {
        let (provider, kernel) = (self.provider, self.kernel_for(device)?);
        let _place = device
            .filter(|it| !it.is_cpu())
            .map(|it| CudaPlace::enter(provider, it))
            .transpose()?;
        let mut stack = items
            .into_iter()
            .map(|it| it.into_raw(provider))
            .collect::<Result<SmallVec<[_; 16]>>>()?;
        stack.resize(stack.len().max(schema.results.len()), 0);
        // SAFETY: the stack is the schema's, and after a success it holds the results.
        let results: SmallVec<[_; 4]> = unsafe {
            self.launch(kernel, stack.as_mut_ptr())?;
            let results = schema.results.iter().zip(stack);
            results.map(|(slot, raw)| (slot, Item::take(provider, &slot.kind, raw))).collect()
        };
        let values = results
            .into_iter()
            .map(|(slot, item)| item?.into_value(loans, &slot.kind, slot.is_alias));
        let mut values = values.collect::<Result<SmallVec<[_; 4]>>>().context(|| "its result")?;
        // SAFETY: `arguments` checked `may_write` for each tensor that was lent to be written.
        unsafe { loans.end() }?;
        Ok(if values.len() <= 1 {
            values.pop().unwrap_or_default()
        } else {
            values.into_vec().into()
        })
    }
}

/// Makes a device current for the extension, with opdock's current stream.
struct CudaPlace {
    provider: &'static Provider,
    device_guard: Handle,
    stream_guard: Option<(Handle, unsafe extern "C" fn(Handle) -> i32)>,
}

impl CudaPlace {
    fn enter(provider: &'static Provider, device: Device) -> Result<Self> {
        type Create = unsafe extern "C" fn(*mut c_void, i32, *mut Handle) -> i32;
        let (torch, mut guard) = (&provider.torch, std::ptr::null_mut());
        // SAFETY: the types are those in PyTorch's headers, and the stream is this device's.
        unsafe {
            let create = torch.find::<Create>("aoti_torch_create_cuda_stream_guard");
            let (create, delete) = (create.zip(torch.find("aoti_torch_delete_cuda_stream_guard")))
                .ok_or_else(|| error!(RuntimeError, "the PyTorch in this process has no CUDA"))?;
            let device_guard = ask!(torch, aoti_torch_create_device_guard(device.index()))?;
            let mut place = Self { provider, device_guard, stream_guard: None };
            if create(device.current_stream(), device.index(), &mut guard) != 0 {
                return Err(torch.failure("aoti_torch_create_cuda_stream_guard"));
            }
            place.stream_guard = Some((guard, delete));
            Ok(place)
        }
    }
}

impl Drop for CudaPlace {
    fn drop(&mut self) {
        // SAFETY: both guards are ours, and end in the reverse of their order.
        unsafe {
            self.stream_guard.into_iter().for_each(|(guard, delete)| _ = delete(guard));
            (self.provider.torch.functions.aoti_torch_delete_device_guard)(self.device_guard);
        }
    }
}

impl Type {
    fn described(&self) -> TypeSchema {
        let (name, inner) = match self {
            Self::Optional(inner) => ("Optional", Some(inner)),
            Self::List(inner) => ("ffi.Array", Some(inner)),
            Self::Tensor => ("ffi.Tensor", None),
            Self::Int | Self::SymInt => ("int", None),
            Self::Float => ("float", None),
            Self::Bool => ("bool", None),
            Self::Str | Self::Named(_) => ("ffi.String", None),
            Self::ScalarKind => ("DataType", None),
            Self::Device => ("Device", None),
            Self::Other(_) => ("Any", None),
        };
        TypeSchema::generic(name, inner.map(|it| it.described()).into_iter().collect())
    }
}

impl Schema {
    /// The metadata, with the names and types, of the function that stands for the operator.
    pub(crate) fn metadata(&self) -> String {
        let mut results: Vec<_> = self.results.iter().map(|it| it.kind.described()).collect();
        let returns = match results.len() {
            0 => TypeSchema::named("None"),
            1 => results.remove(0),
            _ => TypeSchema::generic("Tuple", results),
        };
        let names: Vec<&str> = self.arguments.iter().map(|it| &*it.name).collect();
        let params: Vec<_> =
            self.arguments.iter().map(|it| (it.kind.described(), it.is_written)).collect();
        function_metadata(&names, &params, &returns)
    }
}
