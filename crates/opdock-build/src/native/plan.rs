//! The commands that a compiler says it would run, to compile a source and link it.
//!
//! They show the real compiler behind a wrapper, the flags that a wrapper or a variable adds, and
//! what `-march=native` means on this machine.

use super::unit::starts_with_any;
use crate::sources::Language;
use crate::{Result, os, tool};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Flags that make a compiler read files that no command names.
const HIDDEN_INPUTS: [&str; 9] = [
    "@",
    "-fauto-profile",
    "-fbranch-probabilities",
    "-fmodule",
    "-fplugin",
    "-fprebuilt-module",
    "-fprofile-instr-use",
    "-fprofile-instrument-use",
    "-fprofile-use",
];

/// Flags whose value is no input, although there may be a file of that name.
const NOT_INPUTS: [&str; 12] = [
    "-D",
    "-MF",
    "-MQ",
    "-MT",
    "-Map",
    "--dependency-file",
    "-dependency-file",
    "-dumpbase",
    "-h",
    "-main-file-name",
    "-soname",
    "--soname",
];

/// Programs that other programs run, so that no command starts with them.
const UNLISTED_PROGRAMS: [&str; 3] = ["as", "ld", "cicc"];

pub(super) struct Plan {
    printed: Vec<u8>,
    lines: Vec<Vec<OsString>>,
    /// The random part of the names of temporary files.
    scratch_name: String,
    is_understood: bool,
}

impl Plan {
    pub(super) fn of(mut compiler: Command, language: Language, scratch: &Path) -> Result<Self> {
        let dry_run = if language == Language::Cuda { "--dryrun" } else { "-###" };
        compiler.args([dry_run, "-o"]).arg(scratch.join("unit")).env("TMPDIR", scratch);
        let output = tool::output(compiler.env("LC_ALL", "C"))?;
        if output.status.code().is_none() {
            fail!("{} ended with {}", compiler.get_program().display(), output.status);
        }
        let mut is_understood = output.status.success();
        let split = |line: &[u8]| {
            let mut words = shlex::bytes::Shlex::new(line.strip_prefix(b"#$").unwrap_or(line));
            let line = words.by_ref().map(|word| os::path_from(&word).into()).collect();
            is_understood &= !words.had_error;
            line
        };
        let printed = [output.stdout, output.stderr].concat();
        let lines = printed.split(|byte| *byte == b'\n').map(split).collect();
        let scratch_name = scratch.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { printed, lines, scratch_name, is_understood })
    }

    fn is_temporary(&self, word: &[u8]) -> bool {
        let word = String::from_utf8_lossy(word);
        // `nvcc` also gives its files' names without their folder.
        word.contains(&self.scratch_name) || word.contains("tmpxft_")
    }

    fn words(&self) -> impl Iterator<Item = &OsString> {
        self.lines.iter().flatten()
    }

    /// Whether it has commands, and they read only the files that they name and those included.
    pub(super) fn is_complete(&self) -> bool {
        self.is_understood
            && self.words().any(|word| word == "-o")
            && !self.words().any(|word| starts_with_any(word, &HIDDEN_INPUTS))
    }

    /// What was printed, without the names of temporary files.
    pub(super) fn text(&self) -> String {
        let words = self.printed.split(u8::is_ascii_whitespace);
        let lasting: Vec<&[u8]> = words.filter(|word| !self.is_temporary(word)).collect();
        lasting.join(&b' ').escape_ascii().to_string()
    }

    /// The programs and libraries that it may use, and the other files that it names.
    pub(super) fn files(&self) -> BTreeSet<PathBuf> {
        let lasting = self.words().filter(|word| !self.is_temporary(word.as_encoded_bytes()));
        let words: Vec<OsString> = lasting.cloned().collect();
        let firsts = self.lines.iter().filter(|line| line.contains(&"-o".into()));
        let programs = firsts.map(|line| line[0].as_os_str());
        let programs: Vec<_> = programs.chain(UNLISTED_PROGRAMS.map(OsStr::new)).collect();

        // A variable such as `COMPILER_PATH` is a line of its own.
        let settings = self.lines.iter().filter_map(|line| line.first()).filter_map(|first| {
            let mut halves = first.as_encoded_bytes().splitn(2, |byte| *byte == b'=');
            halves.next()?.ends_with(b"PATH").then_some(os::path_from(halves.next()?).into())
        });
        let lists: Vec<OsString> = settings.chain(tool::variable("PATH")).collect();
        let folders = lists.iter().flat_map(std::env::split_paths);
        let candidates = folders.flat_map(|at| programs.iter().map(move |name| at.join(name)));
        let mut files = named_files(&words);
        files.extend(candidates.filter(|file| file.is_file()));
        files
    }

    /// The commands that only preprocess, each with the file that it writes. `nvcc` has one for
    /// the host and one for each architecture, of which `nvcc -E` runs just one.
    pub(super) fn preprocessors(&self) -> Vec<(Command, PathBuf)> {
        let preprocessor = |line: &Vec<OsString>| {
            let output = line.iter().skip_while(|word| *word != "-o").nth(1)?;
            let mut command = Command::new(&line[0]);
            // The macros say which host compiler this is, and which processor it builds for.
            command.args(&line[1..]).arg("-dD");
            command.envs(self.search_path().map(|path| ("PATH", path)));
            Some((command, output.into()))
        };
        let lines = self.lines.iter().filter(|_| self.is_understood);
        lines.filter(|line| line.contains(&"-E".into())).filter_map(preprocessor).collect()
    }

    fn search_path(&self) -> Option<PathBuf> {
        let mut lines = self.printed.split(|byte| *byte == b'\n');
        lines.find_map(|line| line.strip_prefix(b"#$ PATH=")).map(os::path_from)
    }
}

/// The files that these arguments name, with each library that `-l` may find through their `-L`.
pub(super) fn named_files(arguments: &[OsString]) -> BTreeSet<PathBuf> {
    let (mut files, mut folders, mut libraries) = (BTreeSet::new(), Vec::new(), Vec::new());
    let mut previous: &[u8] = b"";
    for piece in arguments.iter().flat_map(|argument| pieces(argument.as_encoded_bytes())) {
        let value = |flag: &[u8]| match previous == flag {
            true => Some(piece),
            false => piece.strip_prefix(flag).filter(|value| !value.is_empty()),
        };
        if let Some(folder) = value(b"-L") {
            folders.push(os::path_from(folder));
        } else if let Some(name) = value(b"-l") {
            libraries.extend(match name.strip_prefix(b":") {
                Some(exact) => vec![exact.to_vec()],
                None => [&b".so"[..], b".a"].map(|ending| [b"lib", name, ending].concat()).into(),
            });
        } else if !NOT_INPUTS.iter().any(|flag| flag.as_bytes() == previous) {
            files.insert(os::path_from(value(b"@").or(value(b"-T")).unwrap_or(piece)));
        }
        previous = piece;
    }
    let in_each = |name| folders.iter().map(move |folder| folder.join(os::path_from(name)));
    files.extend(libraries.iter().map(Vec::as_slice).flat_map(in_each));
    files.retain(|file| file.is_file());
    files
}

/// The arguments in one such as `-Wl,--version-script=exports`.
fn pieces(argument: &[u8]) -> Vec<&[u8]> {
    match argument {
        b"-Xlinker" | [b'-', b'D', _, ..] => Vec::new(),
        [b'-', b'W', _, b',', list @ ..] => {
            list.split(|byte| *byte == b',').flat_map(pieces).collect()
        }
        [b'-', b'L' | b'l' | b'T', ..] => vec![argument],
        [b'-', ..] => argument.splitn(2, |byte| *byte == b'=').collect(),
        _ => vec![argument],
    }
}
