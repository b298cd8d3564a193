//! One call of `dlopen`, with two callbacks inside it.
//!
//! The library is loaded as a dependency of a stub. The loader relocates that stub last and calls
//! its IFUNC resolver, which is ours, when all is mapped and nothing has run. A second stub has the
//! library's dependencies, so its initialiser runs after theirs and before the library's.

use super::copy::PrivateCopy;
use super::dependencies::expand;
use super::image::{Image, new_spelling};
use super::pages::{Mapping, find_image, name_of};
use super::stub::Stub;
use super::surroundings::Surroundings;
use super::{original, statics, unnamed};
use crate::os::unix::Handle;
use crate::os::{Binding, LibraryFile, Mapped, Opening, Place};
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use opdock_core::internal::guard;
use opdock_core::{Result, error};
use std::ffi::c_void;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The two callbacks of a load.
struct Moments<'a> {
    relocated: &'a mut dyn FnMut(),
    dependencies_initialised: &'a mut dyn FnMut(),
}

/// The innermost load's `Moments`. Only the thread that holds the loader's lock uses this.
static MOMENTS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

fn reach(moment: fn(&mut Moments<'_>)) {
    guard(|| {
        // SAFETY: only a stub calls this, inside the `Moments::during` that has set the pointer.
        unsafe { MOMENTS.load(Relaxed).cast::<Moments<'_>>().as_mut() }
            .into_iter()
            .for_each(moment);
        Ok(())
    });
}

extern "C" fn on_relocated() -> usize {
    reach(|moments| (moments.relocated)());
    0
}

extern "C" fn on_dependencies_initialised() {
    reach(|moments| (moments.dependencies_initialised)());
}

impl Moments<'_> {
    fn during<T>(mut self, load: impl FnOnce() -> T) -> T {
        let outer = MOMENTS.swap((&raw mut self).cast(), Relaxed);
        let outcome = load();
        MOMENTS.store(outer, Relaxed);
        outcome
    }
}

/// The libraries that the loader has mapped since `first`.
fn mapped_after(first: &Path) -> Vec<Mapping> {
    let (mut is_after, mut mappings) = (false, Vec::new());
    find_image(|info, segments| {
        mappings.extend(is_after.then(|| Mapping::new(info, segments)));
        is_after |= name_of(info) == first;
        None::<()>
    });
    mappings
}

impl Opening<'_> {
    /// Redirects each new mapping's imports and detaches its data. The library itself is `name`.
    ///
    /// # Safety
    /// All of `mappings` have just been relocated, and none of their code has run.
    unsafe fn prepare(&self, mappings: Vec<Mapping>, name: &Path) -> Result<Vec<Mapped>> {
        let mut prepared = Vec::new();
        for mapping in mappings {
            let found = match mapping.name == name {
                true => Some((None, self.file, !self.is_copy)),
                false => self.dependencies.iter().enumerate().find_map(|(at, needed)| {
                    let file = needed.file.as_ref().filter(|it| it.is_at(mapping.name.as_ref()))?;
                    Some((Some(at), file, needed.own.is_some()))
                }),
            };
            let Some((dependency, file, may_change)) = found else { continue };
            let slots = self.redirected_slots(file)?;
            // SAFETY: it is relocated, none of its code has run, and `slots` are its relocations.
            let detached = unsafe {
                if !slots.is_empty() {
                    mapping.rebind(&slots)?;
                }
                may_change.then(|| mapping.detach_data())
            };
            prepared.push(Mapped { dependency, mapping, detached });
        }
        Ok(prepared)
    }

    fn redirected_slots(&self, file: &LibraryFile) -> Result<Vec<(u64, *mut c_void)>> {
        let own = original::redirects();
        let redirect = |name: &[u8]| {
            let mut all = self.redirects.iter().chain(&own);
            all.find(|(known, _)| known.as_bytes() == name).map(|(_, to)| *to)
        };
        if !file.symbols().any(|it| !it.is_defined() && redirect(it.name).is_some()) {
            return Ok(Vec::new());
        }
        let slots = file.tables.relocations(&file.source, false)?.into_iter();
        Ok(slots.filter_map(|(slot, raw)| Some((slot, redirect(file.tables.name(raw))?))).collect())
    }

    /// Maps and initialises the library, and calls `between` after its dependencies' initialisers.
    ///
    /// # Safety
    /// This runs their initialisers and its own. The caller holds the loader's lock.
    pub(crate) unsafe fn open(&self, between: &mut dyn FnMut()) -> Result<(Image, Vec<Mapped>)> {
        let file = self.file;
        let mut copy = self.is_copy.then(|| PrivateCopy::new(self)).transpose()?;
        let name = copy.as_ref().map_or_else(|| new_spelling(file.path()), |it| it.name.clone());
        let texts = |tag| file.tables.strings_of(tag).map(move |text| (tag, expand(text, file)));

        let needed = self.companions.iter().chain([&name]);
        let mut entries: Vec<_> =
            needed.map(|it| (DT_NEEDED, it.as_os_str().as_bytes().to_vec())).collect();
        // The loader would take `$ORIGIN` for the copy's folder, so the stub does the searching.
        if copy.as_ref().is_some_and(|copy| !copy.is_in_own_folder()) {
            entries.extend([DT_NEEDED, DT_RPATH, DT_RUNPATH].into_iter().flat_map(texts));
        }
        let is_new = |place: &Place| !matches!(place, Place::Provided(_));
        let boundary = match self.dependencies.iter().any(|needed| is_new(&needed.place)) {
            true => {
                let initialiser = Some(on_dependencies_initialised as extern "C" fn());
                let stub =
                    Stub { texts: texts(DT_NEEDED).collect(), initialiser, ..Stub::default() };
                Some(unnamed::Door::open_to(&stub.write("dependencies")?)?)
            }
            false => {
                between();
                None
            }
        };
        entries
            .extend(boundary.iter().map(|it| (DT_NEEDED, it.name.as_os_str().as_bytes().into())));
        let resolver = Some(on_relocated as extern "C" fn() -> usize);
        let root = Stub { texts: entries, resolver, ..Stub::default() }.write("loading")?;
        let root_name = unnamed::name_of(&root)?;

        let mut mapped = Err(error!(OSError, "the system's loader did not relocate it"));
        let relocated = &mut || {
            // SAFETY: the resolver calls this when all is relocated and no initialiser has run.
            mapped = unsafe { self.prepare(mapped_after(&root_name), &name) };
            copy.iter_mut().for_each(|copy| copy.set_mapped(file.path()));
        };
        let surroundings = Surroundings::save();
        let moments = Moments { relocated, dependencies_initialised: between };
        // SAFETY: the caller trusts the initialisers of the library and its dependencies.
        let root = moments.during(|| unsafe { Handle::open(&root_name, self.binding) });
        drop(surroundings);
        let root = root.map_err(|error| {
            let (message, start) = (error.message(), format!("{}: ", name.display()));
            error!(OSError, "{}", message.strip_prefix(&start).unwrap_or(&message))
        })?;
        statics::claim(self);

        let name = copy.as_ref().map_or(Ok(name), PrivateCopy::lasting_name)?;
        let lazily = Binding { lazy: true, ..Binding::default() };
        // SAFETY: both are initialised already, and they keep all that the root has brought in.
        // The second handle is never closed, so the dependencies outlive the library.
        let handle = unsafe {
            let handle = Handle::open(&name, lazily)?;
            boundary.iter().try_for_each(|it| Handle::open(&it.name, lazily).map(drop))?;
            root.close().map(|()| handle)?
        };
        let image = Image::new(handle, name, copy.and_then(PrivateCopy::into_stored));
        Ok((image, mapped?))
    }
}
