//! Compiles and links C, C++ and CUDA, through the cache.

use crate::entry::Entry;
use crate::error::Cannot;
use crate::headers::{self, Origin};
use crate::progress::Observer;
use crate::sources::{Language, Native};
use crate::tool::{self, Tool};
use crate::{Build, Built, Error, Result, cache, files, os, system_lib};
use std::collections::BTreeSet;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The variables that change what a compiler, a linker or Python finds.
const ENVIRONMENT: [&str; 8] = [
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "PYTHONPATH",
];

pub(crate) fn compiler(language: Language) -> Result<Tool> {
    match (language, tool::variable("CUDA_HOME")) {
        (Language::C, _) => Tool::new("CC", "cc"),
        (Language::Cpp, _) => Tool::new("CXX", "c++"),
        (Language::Cuda, Some(home)) => Tool::new("NVCC", Path::new(&home).join("bin/nvcc")),
        (Language::Cuda, None) => Tool::new("NVCC", "nvcc"),
    }
}

/// One source file, and how it is compiled.
struct Unit<'a> {
    file: &'a Path,
    compiler: Tool,
    flags: Vec<OsString>,
}

impl<'a> Unit<'a> {
    fn new(language: Language, file: &'a Path, build: &Build) -> Result<Self> {
        const METADATA: &str = "-DTVM_FFI_DLL_EXPORT_INCLUDE_METADATA=1";
        let (variable, defaults): (_, &[&str]) = match language {
            Language::C => ("CFLAGS", &["-O2", "-fPIC"]),
            Language::Cpp => ("CXXFLAGS", &["-O2", "-fPIC", "-std=c++17", METADATA]),
            Language::Cuda => ("NVCCFLAGS", &["-O2", "-Xcompiler=-fPIC", "-std=c++17", METADATA]),
        };
        let flags = defaults.iter().map(Into::into).chain(tool::words(variable)?);
        let flags = flags.chain(build.flags.iter().cloned()).collect();
        Ok(Self { file, compiler: compiler(language)?, flags })
    }

    fn command(&self, includes: &[PathBuf]) -> Command {
        let mut command = self.compiler.command();
        command.args(&self.flags).arg(self.file);
        command.args(includes.iter().flat_map(|folder| [OsStr::new("-I"), folder.as_ref()]));
        command
    }

    fn task(&self) -> String {
        format!("compile {}", self.file.display())
    }

    /// The files that compiling reads, and those that it would read instead if they were made.
    fn inputs(&self, includes: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut command = self.command(includes);
        let (rule, _) = tool::capture(command.args(["-M", "-MT", "unit"]), &self.task())?;
        let mut files = prerequisites(&rule);
        let arguments: Vec<&[u8]> = command.get_args().map(OsStr::as_encoded_bytes).collect();
        let named = arguments.iter().zip(&arguments[1..]).filter_map(|(this, next)| {
            let attached = this.strip_prefix(b"-I")?;
            Some(os::path_from(if attached.is_empty() { next } else { attached }))
        });
        let folders: Vec<PathBuf> =
            self.file.parent().map(PathBuf::from).into_iter().chain(named).collect();
        let names = folders
            .iter()
            .flat_map(|folder| files.iter().flat_map(move |file| file.strip_prefix(folder)));
        let rivals: Vec<_> =
            names.flat_map(|name| folders.iter().map(move |folder| folder.join(name))).collect();
        files.extend(rivals.into_iter().chain([self.file.to_owned()]));
        Ok(files)
    }
}

/// The files after the colon of a Make rule.
fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let mut names = vec![Vec::new()];
    let mut bytes = rule.iter().copied().skip_while(|byte| *byte != b':').skip(1).peekable();
    while let Some(byte) = bytes.next() {
        let literal = match byte {
            b'\\' if bytes.peek() == Some(&b'\n') => None,
            b'\\' => bytes.next_if(|next| b" \t#".contains(next)).or(Some(byte)),
            b'$' => bytes.next_if_eq(&b'$').or(Some(byte)),
            _ => Some(byte).filter(|byte| !byte.is_ascii_whitespace()),
        };
        match (literal, names.last_mut()) {
            (Some(byte), Some(name)) => name.push(byte),
            _ => names.push(Vec::new()),
        }
    }
    names.into_iter().filter(|name| !name.is_empty()).map(|name| os::path_from(&name)).collect()
}

/// All that decides a build's result, but for the contents of files.
struct Recipe<'a> {
    units: Vec<Unit<'a>>,
    objects: &'a [PathBuf],
    linker: Tool,
    link_flags: Vec<OsString>,
    system_lib: Option<&'a str>,
}

impl<'a> Recipe<'a> {
    fn new(build: &'a Build, sources: &'a Native) -> Result<Self> {
        let units = sources.files.iter().map(|(language, file)| Unit::new(*language, file, build));
        let richest = sources.files.iter().map(|(language, _)| *language).max();
        Ok(Self {
            units: units.collect::<Result<_>>()?,
            objects: &sources.objects,
            linker: compiler(richest.unwrap_or(Language::Cpp))?,
            link_flags: [tool::words("LDFLAGS")?, build.link_flags.clone()].concat(),
            system_lib: build.system_lib.as_deref(),
        })
    }

    fn key(&self, includes: &[PathBuf], origin: &Origin) -> String {
        let tools = self.units.iter().map(|unit| &unit.compiler).chain([&self.linker]);
        let tools = files::stamp(&tools.flat_map(Tool::files).collect::<Vec<_>>());
        let commands: Vec<_> = self.units.iter().map(|unit| unit.command(includes)).collect();
        let link = (self.linker.command(), self.objects, &self.link_flags, self.system_lib);
        // A flag may hold a relative path.
        let mut flags = self.units.iter().flat_map(|unit| &unit.flags).chain(&self.link_flags);
        let is_plain = |flag: &OsString| {
            ["-O", "-D", "-fPIC", "-std=", "-m"]
                .iter()
                .any(|start| flag.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        let folder = std::env::current_dir().ok().filter(|_| !flags.all(is_plain));
        let (version, environment) = (env!("CARGO_PKG_VERSION"), ENVIRONMENT.map(tool::variable));
        files::digest(format!(
            "{:?}",
            (version, tools, commands, link, origin, environment, folder)
        ))
    }

    fn inputs(&self, includes: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let linked = self.link_flags.iter().map(PathBuf::from).filter(|flag| flag.is_file());
        let mut files: BTreeSet<PathBuf> = linked.chain(self.objects.to_vec()).collect();
        for unit in &self.units {
            files.extend(unit.inputs(includes)?);
        }
        files.iter().map(|file| std::path::absolute(file).cannot("find", file)).collect()
    }

    fn make(&self, includes: &[PathBuf], output: &Path, observer: Observer<'_>) -> Result<()> {
        let mut objects = Vec::new();
        for (at, unit) in self.units.iter().enumerate() {
            let object = output.with_file_name(format!("unit-{at}.o"));
            tool::run(
                unit.command(includes).args(["-c", "-o"]).arg(&object),
                &unit.task(),
                observer,
            )?;
            objects.push(object);
        }
        objects.extend_from_slice(self.objects);
        if let Some(prefix) = self.system_lib {
            return system_lib::combine(&objects, prefix, output, observer);
        }
        // Flags such as -fopenmp matter to the linker too. The last unit is in its language.
        let flags = self.units.last().map_or(&[][..], |unit| &unit.flags);
        let mut command = self.linker.command();
        command.args(flags).arg("-shared").args(objects).args(&self.link_flags);
        if cfg!(target_os = "macos") {
            // The host defines the ABI's functions.
            command.args(["-undefined", "dynamic_lookup"]);
        }
        tool::run(command.args(["-lm", "-o"]).arg(output), "link the library", observer).map(drop)
    }
}

pub(crate) fn build(build: &Build, sources: &Native, observer: Observer<'_>) -> Result<Built> {
    let cache = build.cache()?;
    let _held = cache.hold()?;
    let result = find_or_make(build, sources, cache.path(), observer)?;
    cache::mark_used(&result.path.with_file_name(""));
    Ok(result)
}

fn find_or_make(
    build: &Build,
    sources: &Native,
    root: &Path,
    observer: Observer<'_>,
) -> Result<Built> {
    let (recipe, origin) = (Recipe::new(build, sources)?, Origin::of(build)?);
    let own = root.join(format!("include-{}", files::digest(opdock_abi::C_HEADER)));
    let given = build.includes.iter().map(|folder| folder.canonicalize().cannot("read", folder));
    let mut includes = given.collect::<Result<Vec<_>>>()?;
    includes.extend(sources.includes.iter().chain([&own]).cloned());

    let entry = Entry(root.join(recipe.key(&includes, &origin)));
    if let Some(result) = entry.latest() {
        return Ok(result);
    }
    let _lock = entry.lock()?;
    if let Some(result) = entry.latest() {
        return Ok(result);
    }
    files::put(&own.join("opdock.h"), opdock_abi::C_HEADER.as_bytes())?;
    let tvm_ffi = origin.folders();
    includes.extend_from_slice(&tvm_ffi);
    let name = match build.system_lib {
        Some(_) => format!("{}.o", sources.name),
        None => format!("{DLL_PREFIX}{}{DLL_SUFFIX}", sources.name),
    };
    update(&entry, &recipe, &includes, &name, observer).map_err(|error| {
        let lacks_headers = tvm_ffi.is_empty() && error.0.contains("tvm/ffi/");
        if lacks_headers { Error(format!("{error}\n{}", headers::ADVICE)) } else { error }
    })
}

fn update(
    entry: &Entry,
    recipe: &Recipe<'_>,
    includes: &[PathBuf],
    name: &str,
    observer: Observer<'_>,
) -> Result<Built> {
    for _ in 0..3 {
        let inputs = recipe.inputs(includes)?;
        let (stamp, version) = (files::stamp(&inputs), files::contents(&inputs));
        let result = Path::new(&version).join(name);
        if !entry.0.join(&result).is_file() {
            let workplace = entry.workplace()?;
            let output = workplace.path().join(name);
            recipe.make(includes, &output, observer)?;
            // After an edit meanwhile, nobody knows which text the compiler saw.
            if files::stamp(&inputs) != stamp || recipe.inputs(includes)? != inputs {
                continue;
            }
            entry.publish(&output, &result)?;
        }
        entry.set_latest(&result, &inputs, &stamp)?;
        return Ok(Built { path: entry.0.join(result), inputs });
    }
    fail!("cannot build {name}: its sources keep changing while they are compiled")
}
