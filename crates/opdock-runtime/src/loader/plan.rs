//! The checks before a library is mapped, which loading and inspecting share.

use super::support::Support;
use crate::modules::context::{is_required_slot, slot_value};
use crate::os::{Dependency, LibraryFile};
use crate::registry::Owner;
use opdock_core::{Error, Result, error};

/// What loading a library would involve.
pub(super) struct Plan {
    pub(super) dependencies: Vec<Dependency>,
    /// Each with its position among the dependencies.
    pub(super) supports: Vec<(usize, Support)>,
    /// Dependencies outlive a reload or a failure, so they own what they register.
    pub(super) owner_of_dependencies: Owner,
    /// Why opdock will not load it, though the system's loader might.
    pub(super) refusals: Vec<Error>,
}

pub(super) fn unfillable_slots(file: &LibraryFile) -> Vec<String> {
    let slots =
        file.symbols().filter(|symbol| symbol.may_be_slot() && is_required_slot(symbol.name));
    slots
        .filter(|slot| slot_value(slot.name).is_none())
        .map(|slot| String::from_utf8_lossy(slot.name).into_owned())
        .collect()
}

/// `who` is what the error calls the file.
fn refusal(who: &str, file: &LibraryFile) -> Option<Error> {
    if file.needs_executable_stack() {
        return Some(error!(
            OSError,
            "{who} would make the stack of every thread executable: link it with `-Wl,-z,noexecstack`"
        ));
    }
    // Only 0.1.13's headers call the getter. A library that has the setter too calls it itself.
    (file.imports("TVMFFIGetCustomAllocator") && !file.imports("TVMFFISetCustomAllocator")).then(|| {
        error!(
            OSError,
            "{who} is built on Apache TVM FFI 0.1.13, whose objects are laid out like no other release's: \
             build it on a later one"
        )
    })
}

impl Plan {
    pub(super) fn of(file: &LibraryFile) -> Result<Self> {
        let dependencies = super::dependencies::find(file)?;
        let new = || dependencies.iter().filter_map(|it| Some((&*it.name, it.new_file()?)));
        let names: Vec<&str> = new().map(|(name, _)| name).collect();
        let owner = format!("a dependency of {} ({})", file.path().display(), names.join(", "));
        let owner = Owner::of_library(owner);

        let files = [("it", file)].into_iter().chain(new());
        let mut refusals: Vec<_> = files.filter_map(|(who, file)| refusal(who, file)).collect();
        refusals.extend(super::torch::refusal(file));
        let mut supports = Vec::new();
        for (at, needed) in dependencies.iter().enumerate() {
            let check = |support: Support| {
                if needed.new_file().is_none() {
                    support.check_current()?;
                    support.check_unbound(file)?;
                }
                Ok((at, support))
            };
            match Support::of(needed, file, &owner).and_then(|it| it.map(check).transpose()) {
                Ok(support) => supports.extend(support),
                Err(refusal) => refusals.push(refusal),
            }
        }
        Ok(Self { dependencies, supports, owner_of_dependencies: owner, refusals })
    }
}
