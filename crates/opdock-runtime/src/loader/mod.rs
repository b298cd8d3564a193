//! Loads shared libraries: check the file, map it inside a transaction, and fill its slots.

mod demangle;
mod dependencies;
mod fingerprint;
mod kept_file;
mod known;
mod library;
mod loaded_file;
mod neighbours;
mod options;
mod plan;
mod requirements;
mod support;
#[cfg_attr(not(all(feature = "torch", target_os = "linux")), path = "torch/absent.rs")]
mod torch;

pub use kept_file::KeptFile;
pub use library::Library;
pub use loaded_file::LoadedFile;
pub use options::LoadOptions;
pub use requirements::{MissingVersion, Need, PyTorchNeeds, Requirements};
pub use support::Support;
pub use torch::set_filler;
#[cfg(all(feature = "torch", target_os = "linux"))]
pub use torch::{is_standing_in, set_python};

use crate::locks::LoaderLock;
use crate::os::{self, Binding, Dependency, LibraryFile, Mapped, Opening, Source};
use crate::registry::{Owner, pending, transaction};
use neighbours::Neighbours;
use opdock_core::internal::listing;
use opdock_core::{Context, Error, Module, Result, ensure};
use plan::Plan;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file that has passed the checks, and how it is to be loaded.
struct Checked {
    /// For a copy, this has been read from the copy.
    file: LibraryFile,
    loaded: Arc<LoadedFile>,
    plan: Plan,
    is_copy: bool,
    /// For a library that runs from its own file, the copy to move it onto.
    spare_copy: Option<Source>,
}

impl LoadOptions {
    /// Whether a loaded library with the wanted contents can be reused, and not mapped again.
    fn accepts(&self, library: &Library, path: &Path) -> bool {
        let (owner, neighbours) = (library.owner(), library.neighbours());
        let is_at_home = || neighbours.is_none_or(|it| it.are_those_of(path, library.path()));
        let can_return = || {
            owner.can_return()
                && !(self.is_reload && owner.has_served())
                && is_at_home()
                && neighbours.is_none_or(|it| it.are_unchanged(library.path()))
        };
        let is_usable = match owner.is_retired() {
            true => can_return(),
            // A plain load reuses the same file from any folder, as `dlopen` does.
            false => !self.is_protected() || is_at_home(),
        };
        is_usable && (!self.private_copy || library.file().can_be_protected())
    }

    /// # Safety
    /// As for `Module::load`.
    unsafe fn find_or_load(&self, path: &Path) -> Result<(Library, Module)> {
        crate::host::start();
        let _one_at_a_time = LoaderLock::acquire();
        let (source, path) = (Source::open(path)?, std::path::absolute(path)?);
        let known = known::find(&source, &path, self.is_protected())?;
        let (library, module) = match known.filter(|library| self.accepts(library, &path)) {
            Some(library) => self.use_again(&library).map(|module| (library, module))?,
            // SAFETY: the caller trusts the library's code, and the loader's lock is held.
            None => unsafe { self.load_anew(self.check(source, path.clone())?) }?,
        };
        if self.is_protected() && library.is_compiled_by_tvm() {
            known::keep(&library, &module);
        }
        if self.global {
            library.make_global();
            known::set_global(&path);
        }
        Ok((library, module))
    }

    fn use_again(&self, library: &Library) -> Result<Module> {
        self.check_pin(library.file())?;
        library.supports().iter().try_for_each(Support::check_current)?;
        if self.is_protected() {
            library.protect(None)?;
            known::add(library);
        }
        if !library.owner().is_retired() {
            return library.module();
        }
        log!(INFO, "registering {} again", library.owner());
        transaction(library.owner(), || {
            library.supports().iter().try_for_each(Support::register_again)?;
            pending::replay()?;
            crate::registry::check()?;
            library.module()
        })
    }

    fn check_pin(&self, file: &LoadedFile) -> Result<()> {
        let Some(pinned) = &self.sha256 else { return Ok(()) };
        let is_hash = pinned.len() == 64 && pinned.bytes().all(|digit| digit.is_ascii_hexdigit());
        ensure!(is_hash, ValueError, "`{pinned}` is not a SHA-256, which has 64 hex digits");
        let actual = file.sha256()?;
        ensure!(actual == pinned, ValueError, "its SHA-256 is {actual}, but {pinned} was pinned");
        Ok(())
    }

    fn check(&self, source: Source, path: PathBuf) -> Result<Checked> {
        os::check_room()?;
        let (mapped_as, is_known) = (os::loaded_as(&path), known::is_mapped(&source));
        let as_dependency = mapped_as.as_deref().and_then(support::file_loaded_as);
        // If the file is mapped already, `dlopen` would return that mapping and run no initialiser.
        let is_spent = is_known
            || as_dependency.as_ref().is_some_and(|it| !it.is_in(&source).unwrap_or(false));
        let own = Arc::new(LoadedFile::new(&source, path.clone())?);
        let mut file = LibraryFile::read(source, path)?;
        let slots = plan::unfillable_slots(&file);
        ensure!(
            slots.is_empty(),
            RuntimeError,
            "it needs context slots that nothing provides: {}; first load the runtime library that it was compiled for",
            listing(&slots)
        );
        let mut plan = Plan::of(&file)?;
        if lend_copies(&plan.dependencies)? {
            plan = Plan::of(&file)?;
        }
        if let Some((first, others)) = plan.refusals.split_first() {
            return Err(others.iter().fold(first.clone(), Error::with_note));
        }

        // The reference's backtraces map each library's file by name, and crash if it is truncated.
        let prefers_copy = self.private_copy || self.is_protected() && crate::is_guest();
        let is_copy = is_spent
            || self.sha256.is_some()
            || torch::must_copy(&file)
            || os::is_substituted(file.path())
            || known::is_global(file.path())
            || match mapped_as {
                Some(_) => self.private_copy,
                None => {
                    os::must_copy(&file, &plan.dependencies) || prefers_copy && os::can_copy(&file)?
                }
            };
        let loaded = as_dependency.filter(|_| !is_copy).unwrap_or(own);
        let mut spare_copy = None;
        if is_copy || self.is_protected() {
            let copy = loaded.keep_copy(&file.source)?;
            self.check_pin(&loaded)?;
            match is_copy {
                true => file = LibraryFile::read(copy, file.path().to_owned())?,
                false => spare_copy = Some(copy),
            }
        }
        Ok(Checked { file, loaded, plan, is_copy, spare_copy })
    }

    /// # Safety
    /// As for `Module::load`. The caller holds the loader's lock.
    unsafe fn load_anew(&self, checked: Checked) -> Result<(Library, Module)> {
        let Checked { file, loaded, plan, is_copy, spare_copy } = checked;
        let Plan { dependencies, supports, owner_of_dependencies, .. } = plan;
        let prefers_own_symbols = known::is_global(file.path());
        let hosting = torch::Hosting::prepare(&file, &dependencies)?;
        let mut redirects: Vec<(&str, _)> = crate::guest::redirects();
        redirects.extend(hosting.redirects());
        let opening = Opening {
            file: &file,
            is_copy,
            dependencies: &dependencies,
            binding: Binding { lazy: self.lazy, global: self.global, prefers_own_symbols },
            redirects: &redirects,
            companions: &hosting.libraries,
        };
        os::provide_abi(&opening)?;

        let owner = Owner::of_library(file.path().display().to_string());
        let (neighbours, mut opened) = (Neighbours::of(&file), None);
        let outcome = transaction(&owner, || {
            supports.iter().try_for_each(|(_, support)| support.register_again())?;
            let mut apart = Some(crate::registry::Independent::begin(&owner_of_dependencies)?);
            let between = &mut || apart.take().map_or((), |it| it.end());
            // SAFETY: the caller trusts these libraries' initialisers, and holds the loader's lock.
            let (outcome, extension) = hosting.record(|| unsafe { opening.open(between) });
            drop(apart);
            let (image, mapped) = outcome.map_err(|error| Requirements::explain(&file, error))?;
            note_mapped(&opening, &loaded, &supports, mapped);
            let supports = supports.into_iter().map(|(_, support)| support).collect();
            let library = opened.insert(Library::new(
                &opening, image, loaded, supports, neighbours, &owner, extension,
            ));
            if !is_copy && self.is_protected() {
                // If the file changed since it was copied, the copy differs from what was mapped.
                library.file().open_unchanged().context(|| "it changed while it was loading")?;
            }
            known::add(library);
            if self.is_protected() {
                library.protect(spare_copy)?;
            }
            // Nobody asked for a copy, so a `dlopen` of the path, as by `ctypes`, should find it.
            if is_copy && !self.private_copy && !torch::is_extension(&file) {
                library.answer_to(file.path())?;
            }
            crate::registry::check()?;
            Ok((library.clone(), library.module()?))
        });
        let (library, module) =
            outcome.inspect_err(|_| opened.iter().for_each(|it| it.file().release()))?;
        log!(INFO, "loaded {owner}{}", if is_copy { " from a private copy" } else { "" });
        log!(DEBUG, "{owner} registered {:?}", owner.registrations());
        Ok((library, module))
    }
}

fn note_mapped(
    opening: &Opening<'_>,
    loaded: &Arc<LoadedFile>,
    supports: &[(usize, Support)],
    mapped: Vec<Mapped>,
) {
    for mapped in mapped {
        let Some(at) = mapped.dependency else {
            support::remember(mapped.mapping.name.clone(), loaded.clone());
            loaded.set_mapping(mapped, &opening.file.source);
            continue;
        };
        let support = supports.iter().find(|(position, _)| *position == at);
        if let (Some((_, support)), Some(file)) = (support, &opening.dependencies[at].file) {
            support.set_mapped(mapped, &file.source);
        }
    }
    match opening.is_copy {
        true => loaded.set_copied(),
        false => known::set_mapped(&opening.file.source),
    }
    if opening.binding.global {
        known::set_global(opening.file.path());
    }
}

/// Aliases the name of each dependency that already runs from a copy to that copy, as the system's
/// loader would otherwise load its file a second time. Says whether there was any.
fn lend_copies(dependencies: &[Dependency]) -> Result<bool> {
    let mut has_lent = false;
    for (name, file) in dependencies.iter().filter_map(|it| Some((&it.name, it.new_file()?))) {
        let known = known::find(&Source::open(file.path())?, file.path(), false)?;
        if let Some(library) = known.filter(|it| it.is_copy() && !it.owner().is_retired()) {
            library.answer_to(if name.contains('/') { file.path() } else { name.as_ref() })?;
            has_lent = true;
        }
    }
    Ok(has_lent)
}
