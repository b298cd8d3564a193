//! `opdock new`.

use crate::bindings::is_keyword;
use crate::library::build_error;
use crate::tensor_files::npy;
use crate::{output, save};
use opdock::{Context, Result, Tensor, abi, ensure};
use std::fs;
use std::path::{Path, PathBuf};

/// Make a working plugin, with a test and a README
#[derive(clap::Args)]
#[command(after_help = "Example:
  opdock new my_plugin --lang rust
  opdock call my_plugin add_one @my_plugin/x.npy out:float32:3")]
pub struct New {
    /// A folder that is empty or does not exist
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The plugin's language
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    C,
    #[value(alias = "c++")]
    Cpp,
}

macro_rules! template {
    ($path:literal) => {
        include_str!(concat!("../../templates/", $path))
    };
}

/// A folder's name, as one that Cargo and every compiler accept.
fn plugin_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    let is_taken = ["alloc", "core", "proc_macro", "std", "test"].contains(&name.as_str());
    let is_usable = name.starts_with(char::is_alphabetic) && !name.starts_with("opdock");
    if is_usable && !is_taken && !is_keyword(&name) {
        return name;
    }
    format!("plugin_{name}").trim_end_matches('_').to_owned()
}

fn files(language: Language, name: &str) -> Result<Vec<(&'static str, String)>> {
    let fill = |text: &str| text.replace("{{name}}", name);
    let mut files = match language {
        Language::Rust => {
            let core = opdock_build::crate_dependency("opdock-core").map_err(build_error)?;
            vec![
                ("src/lib.rs", fill(template!("rust/lib.rs"))),
                ("Cargo.toml", fill(template!("rust/Cargo.toml.in")).replace("{{core}}", &core)),
            ]
        }
        Language::C => vec![
            ("src/plugin.c", fill(template!("c/plugin.c"))),
            ("include/opdock.h", abi::C_HEADER.to_owned()),
        ],
        Language::Cpp => vec![("src/plugin.cc", fill(template!("cpp/plugin.cc")))],
    };
    let readme = fill(template!("README.md")).replace("{{source}}", files[0].0);
    files.extend([
        ("README.md", readme),
        ("test.sh", template!("test.sh").to_owned()),
        (".gitignore", "/dist\n/target\n".to_owned()),
    ]);
    Ok(files)
}

impl New {
    pub fn run(self) -> Result<()> {
        self.create().context(|| format!("cannot make {}", self.folder.display()))?;
        let shown = self.folder.to_string_lossy();
        let shown = if shown.starts_with('-') { format!("./{shown}").into() } else { shown };
        let folder = shlex::try_quote(&shown).unwrap_or_default();
        output::print(format!(
            "Made a plugin. To run it and test it:\n  cd {folder}\n  \
             opdock call . add_one @x.npy out:float32:3\n  ./test.sh\nIts README.md says how to ship it."
        ))
    }

    fn create(&self) -> Result<()> {
        let folder = self.folder.canonicalize().or_else(|_| std::path::absolute(&self.folder))?;
        let files = files(self.lang, &plugin_name(&folder))?;
        let existed = folder.exists();
        fs::create_dir_all(&folder)?;
        // A fresh clone of an empty repository counts as empty.
        let is_empty =
            folder.read_dir()?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == ".git"));
        ensure!(is_empty, FileExistsError, "the folder is not empty");
        write(&folder, &files).inspect_err(|_| {
            for name in files.iter().map(|(name, _)| Path::new(name)) {
                _ = fs::remove_file(folder.join(name));
                _ = name.iter().next().map(|top| fs::remove_dir(folder.join(top)));
            }
            _ = (!existed).then(|| fs::remove_dir(&folder));
        })
    }
}

fn write(folder: &Path, files: &[(&str, String)]) -> Result<()> {
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(&path, text)?;
        #[cfg(unix)]
        if text.starts_with("#!/") {
            use std::os::unix::fs::PermissionsExt;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        }
    }
    let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], &[3])?;
    save::file(&folder.join("x.npy"), |file| npy::encode(file, &x))
}
