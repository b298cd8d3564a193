//! Makes the result from object files.

use super::unit::{self, Unit, starts_with_any};
use super::{plan, system_lib};
use crate::progress::Observer;
use crate::sources::{Language, Native};
use crate::tool::{self, Tool};
use crate::{Build, Result};
use object::{Object, ObjectSection, SectionFlags};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub(super) struct Linker<'a> {
    program: Tool,
    /// Flags such as `-fopenmp` matter to the linker too.
    unit_flags: &'a [OsString],
    flags: Vec<OsString>,
    /// The object files and archives that the build was given.
    pub(super) given: &'a [PathBuf],
    system_lib: Option<&'a str>,
}

impl<'a> Linker<'a> {
    pub(super) fn new(
        build: &'a Build,
        sources: &'a Native,
        units: &'a [Unit<'a>],
    ) -> Result<Self> {
        // The sources are sorted as C, C++, CUDA, and the last one's compiler can link them all.
        let richest = sources.files.last().map_or(Language::Cpp, |(language, _)| *language);
        Ok(Self {
            program: unit::compiler(richest)?,
            unit_flags: units.last().map_or(&[], |unit| &unit.flags),
            flags: [tool::words("LDFLAGS")?, build.link_flags.clone()].concat(),
            given: &sources.objects,
            system_lib: build.system_lib.as_deref(),
        })
    }

    /// Whether it reads only the units and the toolchain's own files, which the units' keys cover.
    /// Anything else may be a script or a thin archive, and lead to more files.
    pub(super) fn has_known_inputs(&self) -> bool {
        const LINKING: [&str; 8] =
            ["-l", "-L", "-T", "-Wl,", "-Xlinker", "-fuse-ld", "--ld-path", "--li"];
        let is_linked = |flag: &OsString| {
            let ending = Path::new(flag).extension().unwrap_or_default();
            starts_with_any(flag, &LINKING) || ["a", "ld", "so"].iter().any(|own| ending == *own)
        };
        self.flags.is_empty()
            && self.given.is_empty()
            && self.system_lib.is_none()
            && !self.unit_flags.iter().any(is_linked)
    }

    /// The files that it was given, or that its flags name.
    pub(super) fn inputs(&self) -> BTreeSet<PathBuf> {
        let mut files = plan::named_files(&[self.unit_flags, &self.flags].concat());
        files.extend(self.given.iter().cloned());
        files
    }

    pub(super) fn link(
        &self,
        units: &[PathBuf],
        output: &Path,
        observer: Observer<'_>,
    ) -> Result<()> {
        let objects = [units, self.given].concat();
        // An object file that says nothing of the stack, as assembly seldom does, would get an
        // executable one. One that asks for it must have it, or it would crash.
        let stack: &[&str] = match cfg!(target_os = "linux")
            && !objects.iter().any(|file| runs_code_on_stack(file))
        {
            true => &["-Xlinker", "-z", "-Xlinker", "noexecstack"],
            false => &[],
        };
        if let Some(prefix) = self.system_lib {
            return system_lib::combine(&objects, stack, prefix, output, observer);
        }
        let mut command = self.program.command();
        if cfg!(target_os = "linux") {
            // Without this flag, the process's `gamma` or `step` would replace the plugin's own.
            command.args(["-Xlinker", "-Bsymbolic"]);
        } else if cfg!(target_os = "macos") {
            // The host defines the ABI's functions.
            command.args(["-undefined", "dynamic_lookup"]);
        }
        command.args(stack).args(self.unit_flags).arg("-shared").args(objects).args(&self.flags);
        tool::run(command.args(["-lm", "-o"]).arg(output), "link the library", observer).map(drop)
    }
}

/// Whether an object file asks for an executable stack, as GCC's nested functions do.
fn runs_code_on_stack(object: &Path) -> bool {
    let bytes = std::fs::read(object).unwrap_or_default();
    let file = object::File::parse(&*bytes).ok();
    let flags = file.and_then(|file| Some(file.section_by_name(".note.GNU-stack")?.flags()));
    let executable = u64::from(object::elf::SHF_EXECINSTR);
    matches!(flags, Some(SectionFlags::Elf { sh_flags }) if sh_flags & executable != 0)
}
