//! Turns a plugin for Linux into a pack or a wheel that runs on other machines. None of its code
//! is run. `opdock::packs` reads what this writes.
//!
//! ```no_run
//! let packed = opdock_pack::Options::new().read("libdemo.so")?;
//! let sha256 = packed.write("dist/demo")?;
//! # Ok::<(), opdock::Error>(())
//! ```

#![forbid(unsafe_code)]

mod dependencies;
mod elf;
mod folder;
mod instructions;
mod manylinux;
mod plugin;
mod stubs;
mod variant;
mod wheel;

#[doc(hidden)]
pub use stubs::is_python_keyword;

use opdock::packs::Pack;
use opdock::{Context, Result, ensure};
use plugin::PluginFiles;
use std::collections::BTreeMap;
use std::path::Path;
use variant::VariantFiles;

/// Contents, by paths with `/` in them.
type Files = BTreeMap<String, Vec<u8>>;

/// The settings of a pack that cannot be read from its library.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    name: Option<String>,
    cuda: Option<String>,
    license: Option<String>,
}

/// The variants of one version of a plugin, in memory.
pub struct Packed {
    name: String,
    version: String,
    variants: BTreeMap<String, VariantFiles>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the plugin this name, and not its manifest's or its file's.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The version of CUDA that it was built with, such as `12.8`.
    pub fn cuda(self, version: impl Into<String>) -> Self {
        Self { cuda: Some(version.into()), ..self }
    }

    /// Its license, as an SPDX expression.
    pub fn license(self, license: impl Into<String>) -> Self {
        Self { license: Some(license.into()), ..self }
    }

    /// Reads a library, a manifest or a pack.
    ///
    /// Fails if the source is missing or damaged, if it would work only on this machine, or if an
    /// option is not valid for it.
    pub fn read(&self, source: impl AsRef<Path>) -> Result<Packed> {
        let source = source.as_ref();
        self.try_read(source).context(|| format!("cannot pack {}", source.display()))
    }

    fn try_read(&self, source: &Path) -> Result<Packed> {
        if !source.is_dir() {
            return VariantFiles::make(PluginFiles::read(source, self.name.as_deref())?, self);
        }
        let pack = Pack::open(source)?;
        if let Some(packed) = Packed::of_pack(&pack)? {
            let is_plain = *self == Self::new();
            ensure!(
                is_plain,
                ValueError,
                "a pack keeps its name, its license and its CUDA version"
            );
            return Ok(packed);
        }
        let variant = pack.best()?;
        let name = self.name.clone().or(variant.plugin_name());
        let license = self.license.clone().or(Some(variant.metadata().license.clone()));
        let plugin = PluginFiles::read(&variant.entry()?, name.as_deref())?;
        VariantFiles::make(plugin, &Self { license, ..self.clone() })
    }
}

impl Packed {
    /// Reads all of a pack's variants. `None` if another tool has made it.
    fn of_pack(pack: &Pack) -> Result<Option<Self>> {
        let (mut own, mut variants) = (None, BTreeMap::new());
        for name in pack.variant_names() {
            let variant = pack.variant(name)?;
            own = variant.metadata().opdock.clone();
            if own.is_none() {
                return Ok(None);
            }
            variants.insert(name.to_owned(), VariantFiles::read(&variant)?);
        }
        Ok(own.map(|own| Self { name: own.name, version: own.version, variants }))
    }

    /// The names of its variants.
    pub fn variant_names(&self) -> impl Iterator<Item = &str> {
        self.variants.keys().map(String::as_str)
    }
}

/// Whether `path` must be built before it can be installed. A kernel's repository on Hugging Face
/// has both its sources and its builds, and counts as a pack.
pub fn is_source(path: &Path) -> bool {
    opdock_build::is_source(path) && opdock::packs::Pack::open(path.join("build")).is_err()
}
