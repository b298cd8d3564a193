//! `auto`: the best backend that works.

use super::{Manager, OpenBackend};
use crate::{Result, ensure};

/// What `auto` chose, and why not the others.
#[derive(Debug)]
#[non_exhaustive]
pub struct Choice {
    /// The best backend that works.
    pub backend: OpenBackend,
    /// The name of each other backend, with the reason.
    pub passed_over: Vec<(String, String)>,
}

/// A vendor's own backend knows its device better than OpenCL does.
fn rank(name: &str) -> u8 {
    match name {
        "cuda" => 0,
        "opencl" => 2,
        "cpu" => 3,
        _ => 1,
    }
}

impl Manager {
    /// Tries `cuda`, then other backends by name, then `opencl`, then `cpu`. One whose device is
    /// only this processor is skipped for `cpu`. Those after the first that works are not loaded.
    /// Fails only if `cpu` fails too.
    ///
    /// # Safety
    /// As for [`Manager::create`].
    pub unsafe fn auto(&self) -> Result<Choice> {
        let try_one = |name: &str| {
            // SAFETY: the caller trusts the backend files in the folders that are searched.
            let backend = unsafe { self.open(name) }?;
            let is_processor = backend.info()?.get::<String>("type").is_some_and(|it| it == "cpu");
            let reason = "its device is this processor, which `cpu` uses directly";
            ensure!(name == "cpu" || !is_processor, RuntimeError, "{reason}");
            Ok(backend)
        };
        let mut names: Vec<String> = self.list().into_iter().map(|listed| listed.name).collect();
        names.sort_by_key(|name| rank(name));
        let (mut names, mut passed_over) = (names.into_iter(), Vec::new());
        while let Some(name) = names.next() {
            match try_one(&name) {
                Ok(backend) => {
                    passed_over
                        .extend(names.map(|other| (other, format!("`{name}` ranks higher"))));
                    return Ok(Choice { backend, passed_over });
                }
                Err(error) if name == "cpu" => return Err(error),
                Err(error) => passed_over.push((name, error.to_string())),
            }
        }
        Err("no backend works".into())
    }
}
