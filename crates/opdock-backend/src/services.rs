//! Finds the backend that serves a kind of device, by its global functions.

use crate::Handle;
use opdock_core::{Device, Function, Result, error, registry};
use std::sync::Mutex;

pub(crate) fn kind_name(device: Device) -> String {
    device.kind_name().map_or_else(|| format!("device{}", device.kind()), str::to_owned)
}

pub(crate) fn service(name: &str, device: Device) -> Result<Function> {
    registry::find(&format!("opdock.{name}.{}", kind_name(device))).ok_or_else(|| {
        error!(RuntimeError, "no backend serves {device}; create one first, or pass `--backend`")
    })
}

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
