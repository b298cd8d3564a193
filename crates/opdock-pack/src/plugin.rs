//! Gathers a plugin's files into one folder, and checks that they would work elsewhere.

use crate::elf::Elf;
use crate::{Files, dependencies, instructions};
use opdock::abi::symbol;
use opdock::ops::{FunctionName, Isa, Manifest};
use opdock::plugins::{is_manifest, name_of_file, read_manifest};
use opdock::{Context, Result, ensure, error};
use std::collections::BTreeMap;
use std::path::Path;
use toml::{Table, Value};

pub(crate) const MANIFEST: &str = "opdock.toml";

pub(crate) struct PluginFiles {
    pub(crate) name: String,
    pub(crate) version: String,
    /// The manifest, or the library if there is none.
    pub(crate) entry: String,
    pub(crate) files: Files,
}

fn table(text: &[u8]) -> Result<Table> {
    let text = String::from_utf8_lossy(text);
    text.trim_start_matches('\u{feff}').parse().map_err(|error| error!(ValueError, "{error}"))
}

/// The parts of a library's own manifest, as one.
fn table_in(library: &[u8]) -> Result<Option<Table>> {
    let parts = Elf::parse(library)?.exports(Manifest::SYMBOL_PREFIX);
    let texts = parts.iter().filter_map(|(_, bytes)| bytes.split(|it| *it == 0).next());
    Manifest::merge(texts.clone()).context(|| "its manifest")?;
    let (mut whole, mut ops) = (None, Vec::new());
    for text in texts {
        let mut part = table(text)?;
        if let Some(Value::Array(more)) = part.remove("op") {
            ops.extend(more);
        }
        whole.get_or_insert(part);
    }
    whole.iter_mut().for_each(|it| _ = it.insert("op".into(), std::mem::take(&mut ops).into()));
    Ok(whole)
}

/// Adds a library at the top of the folder, and gives its name there.
fn add_library(files: &mut Files, path: &Path) -> Result<String> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_new = !files.contains_key(&name);
    dependencies::add(files, path, name.as_ref(), &[])?;
    if is_new {
        dependencies::check_symbols(path, &Elf::parse(&files[&name])?)?;
    }
    Ok(name)
}

/// Adds each library that a manifest names, and makes the manifest name the copy.
fn move_libraries(value: &mut Value, folder: &Path, files: &mut Files) -> Result<()> {
    match value {
        Value::Array(items) => {
            items.iter_mut().try_for_each(|it| move_libraries(it, folder, files))
        }
        Value::Table(table) => table.iter_mut().try_for_each(|(key, value)| match value {
            Value::String(path) if key == "library" => {
                let added = add_library(files, &folder.join(&path)).context(|| path.clone());
                added.map(|name| *path = name)
            }
            _ => move_libraries(value, folder, files),
        }),
        _ => Ok(()),
    }
}

/// The least instruction set on which each function of one library may be called.
fn levels<'a>(manifest: &'a Manifest, library: &str) -> BTreeMap<&'a str, Isa> {
    let is_here = |symbol: &FunctionName| {
        symbol.library.as_ref().or(manifest.library.as_ref()).is_some_and(|it| it == library)
    };
    let mut levels = BTreeMap::new();
    for op in &manifest.ops {
        let least = op.kernels.iter().map(|(target, _)| target.isa).min().unwrap_or(Isa::Baseline);
        let hooks = [&op.infer, &op.setup, &op.teardown, &op.before, &op.after];
        let kernels = op.kernels.iter().map(|(target, symbol)| (symbol, target.isa));
        for (symbol, isa) in kernels.chain(hooks.into_iter().flatten().map(|it| (it, least))) {
            if is_here(symbol) {
                let level = levels.entry(symbol.function.as_str()).or_insert(isa);
                *level = isa.min(*level);
            }
        }
    }
    levels
}

impl PluginFiles {
    pub(crate) fn read(path: &Path, name: Option<&str>) -> Result<Self> {
        let mut files = Files::new();
        let mut table = if is_manifest(path) {
            read_manifest(path)?;
            table(&std::fs::read(path)?)?
        } else {
            let library = add_library(&mut files, path)?;
            let Some(mut table) = table_in(&files[&library])? else {
                let name = name.map_or_else(|| name_of_file(path), str::to_owned);
                Manifest::check_name(&name)?;
                return Self { name, version: "0.0.0".into(), entry: library, files }.checked(None);
            };
            table.insert("library".into(), library.into());
            table
        };
        table.extend(name.map(|name| ("name".to_owned(), Value::from(name))));
        let mut value = Value::Table(table);
        move_libraries(&mut value, &path.with_file_name(""), &mut files)?;
        let text = toml::to_string(&value).map_err(|error| error!(ValueError, "{error}"))?;
        let manifest = Manifest::parse(&text)?;
        let (name, version) = (manifest.name.clone(), manifest.version.clone());
        let mut plugin =
            Self { name, version, entry: MANIFEST.into(), files }.checked(Some(&manifest))?;
        plugin.files.insert(MANIFEST.into(), text.into());
        Ok(plugin)
    }

    fn checked(self, manifest: Option<&Manifest>) -> Result<Self> {
        for (name, bytes) in &self.files {
            let (library, levels) = (Elf::parse(bytes)?, manifest.map(|it| levels(it, name)));
            let exported = library.exports(symbol::FUNCTION);
            let may_be_embedded =
                library.exports(symbol::LIBRARY_BIN).iter().any(|(rest, _)| rest.is_empty());
            // An extension of PyTorch registers its operators as it is loaded.
            for function in levels.iter().flat_map(BTreeMap::keys).filter(|it| !it.contains("::")) {
                let is_there = exported.iter().any(|(own, _)| own == function);
                ensure!(
                    is_there || may_be_embedded,
                    LookupError,
                    "{name} has no function `{function}`"
                );
            }
            instructions::check(&library, levels.as_ref()).context(|| name)?;
        }
        Ok(self)
    }
}
