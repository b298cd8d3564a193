//! The device modules that TVM embeds in a library, run on any backend that loads their format.

use crate::payload::{Kernel, Payload};
use crate::table::unsafe_function;
use crate::{Code, KernelArg, Launch};
use opdock_core::{Context, DType, Device, Function, ModuleKind, Result, Value, ensure, fail};
use std::cell::Cell;
use std::sync::Arc;

const HANDLE: DType = DType::new(3, 64, 1);

thread_local! {
    /// Host code names the device, and then calls the kernel with bare pointers.
    pub(crate) static CURRENT_DEVICE: Cell<Device> = const { Cell::new(Device::CPU) };
}

pub(crate) struct DeviceModule {
    name: String,
    device_kind: i32,
    saved: Vec<u8>,
    kernels: Vec<(Kernel, Arc<Code>)>,
}

impl DeviceModule {
    pub(crate) fn new(name: &str, device_kind: i32, saved: &[u8]) -> Result<Self> {
        let Payload { format, kernels, code } = Payload::parse(saved)?;
        let whole = Arc::new(Code::owned(format, code));
        let with_code = |kernel: Kernel| {
            let own = if format == "cl" { own_source(code, &kernel.name) } else { None };
            (kernel, own.map_or_else(|| whole.clone(), |own| Arc::new(Code::owned(format, own))))
        };
        let kernels = kernels.into_iter().map(with_code).collect();
        Ok(Self { name: name.to_owned(), device_kind, saved: saved.to_vec(), kernels })
    }
}

/// OpenCL source is one complete program for each kernel, joined, with a comment before each.
fn own_source<'a>(source: &'a [u8], kernel: &str) -> Option<&'a str> {
    let mut programs = str::from_utf8(source).ok()?.split("// Function: ").skip(1);
    programs.find_map(|program| program.strip_prefix(kernel)?.strip_prefix('\n'))
}

impl ModuleKind for DeviceModule {
    fn kind(&self) -> &str {
        &self.name
    }

    fn function(&self, name: &str) -> Result<Option<Function>> {
        let found = self.kernels.iter().find(|(kernel, _)| kernel.name == name);
        let Some((kernel, code)) = found.cloned() else { return Ok(None) };
        let kind = self.device_kind;
        Ok(Some(unsafe_function(move |call| {
            let (launch, args) = unpack(&kernel, &call).context(|| &kernel.name)?;
            let current = Some(CURRENT_DEVICE.get()).filter(|device| device.kind() == kind);
            let device = current.unwrap_or(Device::new(kind, 0));
            // SAFETY: safe callers are refused. Others guarantee well-formed code, the arguments'
            // types, and which memory the kernel uses.
            unsafe { code.launch(device, &kernel.name, launch, &args) }.map(Value::from)
        })))
    }

    fn function_names(&self) -> Vec<String> {
        self.kernels.iter().map(|(kernel, _)| kernel.name.clone()).collect()
    }

    fn source(&self, _format: &str) -> Result<Option<String>> {
        Ok(str::from_utf8(Payload::parse(&self.saved)?.code).ok().map(str::to_owned))
    }

    fn save(&self) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.saved.clone()))
    }
}

fn unpack<'a>(kernel: &Kernel, args: &'a [Value]) -> Result<(Launch, Vec<KernelArg<'a>>)> {
    let plain = kernel.param_tags.iter().all(|tag| *tag == 0);
    ensure!(plain, NotImplementedError, "tensor-map parameters are not supported");
    let mut launch = Launch::new(1, 1);
    let mut sizes = args.iter().skip(kernel.params.len());
    for tag in &kernel.launch_tags {
        let size = match tag.as_str() {
            "blockIdx.x" => &mut launch.grid[0],
            "blockIdx.y" => &mut launch.grid[1],
            "blockIdx.z" => &mut launch.grid[2],
            "threadIdx.x" => &mut launch.block[0],
            "threadIdx.y" => &mut launch.block[1],
            "threadIdx.z" => &mut launch.block[2],
            tag if tag.ends_with(".use_dyn_shared_memory") => &mut launch.shared_bytes,
            _ => fail!(NotImplementedError, "the launch tag `{tag}` is not supported"),
        };
        // TVM's host code counts on an extent of 0 being taken for 1.
        *size = sizes.next().map_or(Ok(0), Value::get::<usize>).context(|| tag)?.max(*size);
    }
    let wanted = kernel.params.len() + kernel.launch_tags.len();
    ensure!(args.len() == wanted, TypeError, "expected {wanted} arguments, got {}", args.len());
    let args = kernel.params.iter().zip(args).map(|(dtype, arg)| convert(*dtype, arg));
    Ok((launch, args.collect::<Result<_>>()?))
}

fn convert(dtype: DType, arg: &Value) -> Result<KernelArg<'_>> {
    // Host code widens every integer to 64 bits, so the low ones are the value.
    let integer = || arg.get::<i64>();
    Ok(match dtype {
        HANDLE => match arg.as_tensor() {
            Some(tensor) => tensor.into(),
            None => KernelArg::Memory(arg.get()?),
        },
        DType::BOOL | DType::I8 | DType::U8 => (integer()? as i8).into(),
        DType::I16 | DType::U16 => (integer()? as i16).into(),
        DType::I32 | DType::U32 => (integer()? as i32).into(),
        DType::I64 | DType::U64 => integer()?.into(),
        DType::F32 => (arg.get::<f64>()? as f32).into(),
        DType::F64 => arg.get::<f64>()?.into(),
        _ => fail!(NotImplementedError, "a parameter of type {dtype} is not supported"),
    })
}
