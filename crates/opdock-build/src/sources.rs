//! Works out which files a build's inputs stand for.

use crate::Result;
use crate::error::Cannot;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Language {
    C,
    Cpp,
    Cuda,
}

impl Language {
    pub(crate) fn of(file: &Path) -> Option<Self> {
        match file.extension()?.to_str()? {
            "c" => Some(Self::C),
            "cc" | "cpp" | "cxx" | "c++" | "C" | "CPP" => Some(Self::Cpp),
            "cu" => Some(Self::Cuda),
            _ => None,
        }
    }
}

pub(crate) enum Sources {
    Package(PathBuf),
    RustFile(PathBuf),
    Native(Native),
}

#[derive(Default)]
pub(crate) struct Native {
    pub(crate) name: String,
    pub(crate) files: Vec<(Language, PathBuf)>,
    /// Object files and archives, which go straight to the linker.
    pub(crate) objects: Vec<PathBuf>,
    pub(crate) includes: Vec<PathBuf>,
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|own| own == extension)
}

/// Whether `path` is something to build: a source file, or a folder of sources.
pub fn is_source(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref();
    if path.is_dir() {
        return find(&[path.to_owned()]).is_ok();
    }
    Language::of(path).is_some() || has_extension(path, "rs") || path.ends_with("Cargo.toml")
}

/// A file's name as an identifier.
pub(crate) fn name_of(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

fn rust(path: &Path) -> Option<Sources> {
    let manifest = match path.ends_with("src/lib.rs") {
        true => path.ancestors().nth(2)?.join("Cargo.toml"),
        false if path.ends_with("Cargo.toml") => path.to_owned(),
        false => path.join("Cargo.toml"),
    };
    if manifest.is_file() {
        return Some(Sources::Package(manifest));
    }
    (path.is_file() && has_extension(path, "rs")).then(|| Sources::RustFile(path.to_owned()))
}

pub(crate) fn find(inputs: &[PathBuf]) -> Result<Sources> {
    let mut native = Native::default();
    for input in inputs {
        input.metadata().cannot("read", input)?;
        // A link to a file keeps its own name, which gives the language.
        let path = if input.is_dir() { input.canonicalize() } else { std::path::absolute(input) };
        let path = path.cannot("read", input)?;
        if native.name.is_empty() {
            native.name = name_of(&path);
        }
        if let Some(sources) = rust(&path) {
            if inputs.len() > 1 {
                fail!("{} is Rust, so it is built on its own", input.display());
            }
            return Ok(sources);
        } else if path.is_dir() {
            add_folder(&path, false, &mut native.files)?;
            native.includes.extend(Some(path.join("include")).filter(|folder| folder.is_dir()));
        } else if let Some(language) = Language::of(&path) {
            native.files.push((language, path));
        } else if has_extension(&path, "o") || has_extension(&path, "a") {
            native.objects.push(path);
        } else {
            fail!("{} is not a source: expected .c, .cc, .cpp, .cu or .rs", input.display());
        }
    }
    native.files.sort();
    native.files.dedup();
    if native.files.is_empty() && native.objects.is_empty() {
        let place = inputs.first().map(|first| format!(" in {}", first.display()));
        fail!(
            "there is nothing to build{}: expected a Cargo.toml, or C, C++ or CUDA sources",
            place.unwrap_or_default()
        );
    }
    Ok(Sources::Native(native))
}

fn add_folder(folder: &Path, is_deep: bool, files: &mut Vec<(Language, PathBuf)>) -> Result<()> {
    for entry in folder.read_dir().cannot("read", folder)? {
        let entry = entry.cannot("read", folder)?;
        let (path, name) = (entry.path(), entry.file_name());
        // Editors keep hidden copies beside a file.
        if name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let is_entered = if is_deep { !path.is_symlink() } else { name == "src" };
        if !path.is_dir() {
            files.extend(Language::of(&path).map(|language| (language, path)));
        } else if is_entered {
            add_folder(&path, true, files)?;
        }
    }
    Ok(())
}
