//! One source file: how it is compiled, and all that decides its object file.
//!
//! Only the compiler knows which headers it would find today and which programs it would run, so
//! each build asks it.

use super::plan::Plan;
use super::preprocessed::Preprocessed;
use crate::progress::Observer;
use crate::sources::Language;
use crate::tool::{self, Tool};
use crate::{Build, Result, files};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The variables that change a result and show neither in a plan nor in preprocessed text.
const ENVIRONMENT: [&str; 5] =
    ["GNUTARGET", "LDEMULATION", "LD_LIBRARY_PATH", "LD_RUN_PATH", "SOURCE_DATE_EPOCH"];

pub(super) fn compiler(language: Language) -> Result<Tool> {
    match (language, tool::variable("CUDA_HOME")) {
        (Language::C, _) => Tool::new("CC", "cc"),
        (Language::Cpp, _) => Tool::new("CXX", "c++"),
        (Language::Cuda, Some(home)) => Tool::new("NVCC", Path::new(&home).join("bin/nvcc")),
        (Language::Cuda, None) => Tool::new("NVCC", "nvcc"),
    }
}

pub(super) fn starts_with_any(word: &OsStr, starts: &[&str]) -> bool {
    starts.iter().any(|start| word.as_encoded_bytes().starts_with(start.as_bytes()))
}

pub(super) struct Unit<'a> {
    file: &'a Path,
    language: Language,
    compiler: Tool,
    pub(super) flags: Vec<OsString>,
    includes: &'a [PathBuf],
}

/// What compiling a unit would depend on, at one moment.
pub(super) struct Survey {
    /// The object file's cache key. `None` if some input cannot be known.
    pub(super) key: Option<String>,
    /// The source and the files that it includes.
    pub(super) sources: BTreeSet<PathBuf>,
    /// The programs, and the files that flags name.
    pub(super) named: BTreeSet<PathBuf>,
}

impl<'a> Unit<'a> {
    pub(super) fn new(
        (language, file): &'a (Language, PathBuf),
        build: &Build,
        includes: &'a [PathBuf],
    ) -> Result<Self> {
        const METADATA: &str = "-DTVM_FFI_DLL_EXPORT_INCLUDE_METADATA=1";
        let (variable, defaults): (_, &[&str]) = match language {
            Language::C => ("CFLAGS", &["-O2", "-fPIC"]),
            Language::Cpp => ("CXXFLAGS", &["-O2", "-fPIC", "-std=c++17", METADATA]),
            Language::Cuda => ("NVCCFLAGS", &["-O2", "-Xcompiler=-fPIC", "-std=c++17", METADATA]),
        };
        let flags = defaults.iter().map(Into::into).chain(tool::words(variable)?);
        let mut flags: Vec<_> = flags.chain(build.flags.iter().cloned()).collect();
        if *language == Language::Cuda {
            flags.extend(super::gpus::flags(&flags));
        }
        Ok(Self { file, language: *language, compiler: compiler(*language)?, flags, includes })
    }

    pub(super) fn command(&self) -> Command {
        let mut command = self.compiler.command();
        command.args(&self.flags).arg(self.file);
        command.args(self.includes.iter().flat_map(|folder| [OsStr::new("-I"), folder.as_ref()]));
        command
    }

    fn task(&self) -> String {
        format!("compile {}", self.file.display())
    }

    pub(super) fn compile(&self, object: &Path, observer: Observer<'_>) -> Result<()> {
        tool::run(self.command().args(["-c", "-o"]).arg(object), &self.task(), observer).map(drop)
    }

    /// `scratch` is a folder with a random name, for the compiler's output.
    pub(super) fn survey(&self, scratch: &Path) -> Result<Survey> {
        let plan = Plan::of(self.command(), self.language, scratch)?;
        let mut text = Preprocessed::default();
        for (mut command, output) in self.preprocessors(&plan, scratch) {
            files::remove(&output)?;
            tool::capture(&mut command, &self.task())?;
            text.add(&std::fs::read(output).unwrap_or_default());
        }
        let mut named = plan.files();
        named.extend(self.compiler.files().chain(super::plan::named_files(&self.flags)));

        let has_response_file = self.flags.iter().any(|flag| starts_with_any(flag, &["@"]));
        let is_known = plan.is_complete() && text.is_complete() && !has_response_file;
        let key = is_known.then(|| {
            // The text lacks the comments and the columns, which debug information has.
            let read = text.own_files.iter().chain(&named);
            let read: Vec<_> = read.map(|file| (file, files::fingerprint(file))).collect();
            // The working folder is recorded in debug information and for profiles.
            let is_plain = |flag| starts_with_any(flag, &["-O", "-D", "-fPIC", "-std=", "-m"]);
            let are_plain = self.flags.iter().map(OsString::as_os_str).all(is_plain);
            let folder = std::env::current_dir().ok().filter(|_| !are_plain);
            let environment = ENVIRONMENT.map(tool::variable);
            let all = (self.command(), plan.text(), &text.digests, read, folder, environment);
            files::digest(format!("{all:?}"))
        });
        text.files.insert(self.file.to_owned());
        Ok(Survey { key, sources: text.files, named })
    }

    /// The commands that preprocess the unit, each with the file that it writes.
    fn preprocessors(&self, plan: &Plan, scratch: &Path) -> Vec<(Command, PathBuf)> {
        if self.language == Language::Cuda {
            return plan.preprocessors();
        }
        // The second flag makes the text say so if compiling would use a precompiled header.
        let (mut command, output) = (self.command(), scratch.join("unit.i"));
        command.args(["-E", "-fpch-preprocess", "-o"]).arg(&output);
        vec![(command, output)]
    }
}
