//! The global functions through which compiled libraries and plugins reach a kind of device.

use crate::embedded::{CURRENT_DEVICE, DeviceModule};
use crate::table::{constructor, unsafe_function};
use crate::{Backend, Handle, claim_driver};
use opdock_core::internal::lock;
use opdock_core::registry::{self, FALLBACK, Global, kind_name, service};
use opdock_core::{Bytes, DType, Device, Function, Map, Module, Result, Value, ensure};
use opdock_core::{TensorView, TensorViewMut};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

/// The backend that serves a device, if one does.
pub fn serving(device: Device) -> Result<Option<Handle>> {
    static KNOWN: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
    if let Some(known) = crate::fork::lock(&KNOWN).iter().find(|it| it.device() == device) {
        return Ok(Some(known.clone()));
    }
    let Ok(open) = service("open_backend", device) else { return Ok(None) };
    // SAFETY: the name is reserved, so the table is a backend's.
    let handle = unsafe { Handle::from_table(&open.call_as((device,))?) }?;
    crate::fork::lock(&KNOWN).push(handle.clone());
    Ok(Some(handle))
}

fn offer(name: &str, function: Function) -> Result<()> {
    // Another runtime ignores `FALLBACK`, and would report a name that is taken as a clash.
    if registry::find(name).is_some() {
        return Ok(());
    }
    // SAFETY: each reserved name gets the backend's own function.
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
    let create = constructor.clone();
    let table = move |device: Device| create.call((device.index().to_string(),));
    offer(&format!("opdock.open_backend.{name}"), Function::new(table))?;

    let opened = Mutex::new(HashMap::<Device, Handle>::new());
    let open = Arc::new(move |device: Device| -> Result<Handle> {
        // Before the lock, which the child of a `fork` could find taken.
        claim_driver(device)?;
        let mut opened = lock(&opened);
        if let Some(handle) = opened.get(&device) {
            return Ok(handle.clone());
        }
        // SAFETY: the caller guarantees that the constructor's tables keep `Backend`'s contract.
        let handle = unsafe { Handle::create(&constructor, &device.index().to_string()) }?;
        let chosen = handle.device();
        ensure!(chosen == device, RuntimeError, "asked for {device}, the backend opened {chosen}");
        Ok(opened.entry(device).or_insert(handle).clone())
    });

    let open_to_load = open.clone();
    let load_code = unsafe_function(move |call| {
        let (format, code) = (call.arg::<String>(1)?, call.arg::<Bytes>(2)?);
        // SAFETY: safe callers are refused, and others guarantee that binary code is well formed.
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
    let open_to_copy = open.clone();
    let copy = move |from: TensorView<'_>, mut to: TensorViewMut<'_>| {
        let device = if to.device().is_cpu() { from.device() } else { to.device() };
        open_to_copy(device)?.copy(&from, &mut to)
    };
    offer(&format!("opdock.copy.{name}"), Function::new(copy))?;
    let open_to_write = open.clone();
    let write_changes =
        move |before: TensorView<'_>, after: TensorView<'_>, mut to: TensorViewMut<'_>| {
            open_to_write(to.device())?.write_changes(&before, &after, &mut to)
        };
    offer(&format!("opdock.write_changes.{name}"), Function::new(write_changes))?;
    let open_to_watch = open.clone();
    let is_capturing = move |device: Device| open_to_watch(device)?.is_capturing();
    offer(&format!("opdock.is_capturing.{name}"), Function::new(is_capturing))?;
    let allocate = move |shape: Vec<usize>, dtype: DType, device: Device| {
        open(device)?.queued_zeros(dtype, &shape)
    };
    offer(&format!("opdock.allocate.{name}"), Function::new(allocate))?;

    // Backends in different files share `__tvm_set_device`, but each has its own thread-locals.
    let set_index = move |index: i32| CURRENT_DEVICE.set(Device::new(kind, index));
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
        // SAFETY: the table holds `B`'s methods, and its `unsafe impl` guarantees their behaviour.
        unsafe { serve_devices(device.get()?, &constructor) }?;
    }
    Ok(table)
}
