//! Domains of custom ops. One must outlive its sessions, whose end we are not told of, so each is
//! made once and never freed.

use crate::api::{Api, ask, c_text, call};
use crate::definition::Definition;
use opdock::internal::lock;
use opdock::ops::Op;
use opdock::{Result, ensure, error};
use ort_sys::{OrtCustomOpDomain, OrtSessionOptions};
use std::sync::Mutex;

struct Domain {
    api: Api,
    /// The name and the schema of each op.
    contents: String,
    handle: *mut OrtCustomOpDomain,
}

// SAFETY: a domain does not change once it is made.
unsafe impl Send for Domain {}

static DOMAINS: Mutex<Vec<Domain>> = Mutex::new(Vec::new());

/// # Safety
/// The options are those of the ONNX Runtime that `api` is of.
pub(crate) unsafe fn add(api: Api, options: *mut OrtSessionOptions, ops: &[Op]) -> Result<()> {
    let plugin =
        ops.first().ok_or_else(|| error!(ValueError, "the plugin declares no ops"))?.plugin();
    ensure!(
        ops.iter().all(|op| op.plugin() == plugin),
        ValueError,
        "the ops must be of one plugin"
    );
    let (contents, mut domains) = (format!("{ops:?}"), lock(&DOMAINS));
    let known =
        domains.iter().find(|it| it.api == api && it.contents == contents).map(|it| it.handle);
    // SAFETY: the options are valid, and neither a domain nor its definitions are ever freed.
    unsafe {
        let handle = match known {
            Some(handle) => handle,
            None => {
                let handle = ask!(api, CreateCustomOpDomain(c_text(plugin).as_ptr()))?;
                for definition in ops.iter().flat_map(|op| &*Definition::all(api, op).leak()) {
                    call!(api, CustomOpDomain_Add(handle, std::ptr::from_ref(definition).cast()))?;
                }
                domains.push(Domain { api, contents, handle });
                handle
            }
        };
        call!(api, AddCustomOpDomain(options, handle))
    }
}
