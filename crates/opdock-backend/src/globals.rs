//! The global functions through which compiled libraries and plugins reach a kind of device.

use crate::embedded::{DeviceModule, set_current_device};
use crate::table::{constructor, unsafe_function};
use crate::{Backend, Handle, claim_driver};
use opdock_core::internal::lock;
use opdock_core::registry::{self, FALLBACK, Global};
use opdock_core::{Bytes, DType, Device, Function, Map, Module, Result, Value, ensure, error};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

fn kind_name(device: Device) -> String {
    device.kind_name().map_or_else(|| format!("device{}", device.kind()), str::to_owned)
}

fn service(name: &str, device: Device) -> Result<Function> {
    registry::find(&format!("opdock.{name}.{}", kind_name(device))).ok_or_else(|| {
        error!(RuntimeError, "no backend serves {device}; create one first, or pass `--backend`")
    })
}

/// # Safety
/// Code in a binary format is well formed.
pub(crate) unsafe fn load_code(device: Device, format: &str, code: &[u8]) -> Result<Function> {
    let load = service("load_code", device)?;
    // SAFETY: the name is reserved, so this is a backend's function, and the code is well formed.
    unsafe { load.call_unchecked((device, format, Bytes::new(code))) }?.get()
}

fn offer(name: &str, function: Function) -> Result<()> {
    // Another runtime knows no fallbacks, and would report a clash.
    if registry::find(name).is_some() {
        return Ok(());
    }
    // SAFETY: the one reserved name gets a backend's own `load_code`.
    unsafe { Global::from_function(name, function).allow_reserved() }.metadata(FALLBACK).register()
}

/// Lets a backend serve every device of the kind of `device`, unless another does already.
///
/// Libraries can then embed modules of that kind, allocate on it, and launch [`Code`](crate::Code)
/// there. A device is opened at first use, with its index as the options.
///
/// # Safety
/// As for [`Handle::create`].
pub unsafe fn serve_devices(device: Device, constructor: &Function) -> Result<()> {
    if device.is_cpu() {
        return Ok(());
    }
    let (kind, name, constructor) = (device.kind(), kind_name(device), constructor.clone());
    let opened = Mutex::new(HashMap::<Device, Handle>::new());
    let open = Arc::new(move |device: Device| -> Result<Handle> {
        // Before the lock, which the child of a `fork` could find taken.
        claim_driver(device)?;
        let mut opened = lock(&opened);
        if let Some(handle) = opened.get(&device) {
            return Ok(handle.clone());
        }
        // SAFETY: the caller's promise.
        let handle = unsafe { Handle::create(&constructor, &device.index().to_string()) }?;
        let chosen = handle.device();
        ensure!(chosen == device, RuntimeError, "asked for {device}, the backend opened {chosen}");
        Ok(opened.entry(device).or_insert(handle).clone())
    });

    let open_to_load = open.clone();
    let load_code = unsafe_function(move |call| {
        let (format, code) = (call.arg::<String>(1)?, call.arg::<Bytes>(2)?);
        // SAFETY: the caller is not safe code, and vouches for what it loads.
        unsafe { open_to_load(call.arg(0)?)?.load_code(&format, &code) }.map(Value::from)
    });
    offer(&format!("opdock.load_code.{name}"), load_code)?;
    let (open_to_ask, known) = (open.clone(), Mutex::new(HashMap::<Device, Option<String>>::new()));
    let architecture = move |device: Device| -> Result<Option<String>> {
        // An op asks at each call, and a driver takes long to describe a device.
        let handle = open_to_ask(device)?;
        Ok(match lock(&known).entry(device) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(handle.info()?.get("architecture")).clone(),
        })
    };
    offer(&format!("opdock.architecture.{name}"), Function::new(architecture))?;
    let allocate =
        move |shape: Vec<usize>, dtype: DType, device: Device| open(device)?.zeros(dtype, &shape);
    offer(&format!("opdock.allocate.{name}"), Function::new(allocate))?;

    // Backends in different files share `__tvm_set_device`, but each has its own thread-locals.
    let set_index = move |index: i32| set_current_device(Device::new(kind, index));
    offer(&format!("opdock.set_device.{name}"), Function::new(set_index))?;
    let set_device = |kind: i32, index: i32| match Device::new(kind, index) {
        device if device.is_cpu() => Ok(()),
        device => service("set_device", device)?.call_as((index,)),
    };
    offer("__tvm_set_device", Function::new(set_device))?;
    let loader = format!("ffi.Module.load_from_bytes.{name}");
    let load = move |bytes: Bytes| Module::new(DeviceModule::new(&name, kind, &bytes)?);
    offer(&loader, Function::new(load))
}

/// The body of an exported constructor. It serves its devices itself, as not every host is opdock.
pub fn create_exported<B: Backend>(create: fn(&str) -> Result<B>, options: &str) -> Result<Map> {
    let constructor = constructor(create);
    let table: Map = constructor.call_as((options,))?;
    if let Some(device) = table.get("device")? {
        // SAFETY: the contract of `Backend`.
        unsafe { serve_devices(device.get()?, &constructor) }?;
    }
    Ok(table)
}
