//! What a preprocessor's output says about a source.

use crate::{files, os};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// The output of each pass over one source.
#[derive(Default)]
pub(super) struct Preprocessed {
    pub(super) digests: Vec<String>,
    /// Each file that was read.
    pub(super) files: BTreeSet<PathBuf>,
    /// Those that are not system headers.
    pub(super) own_files: BTreeSet<PathBuf>,
    /// Whether compiling reads something that preprocessing does not.
    reads_more: bool,
}

impl Preprocessed {
    pub(super) fn add(&mut self, text: &[u8]) {
        self.digests.push(files::digest(text));
        let lines = text.split(|byte| *byte == b'\n');
        let marked: BTreeSet<_> = lines.filter_map(line_marker).collect();
        for (file, is_system) in marked.into_iter().filter(|(file, _)| file.is_file()) {
            self.own_files.extend((!is_system).then(|| file.clone()));
            self.files.insert(file);
        }

        let text = String::from_utf8_lossy(text);
        self.reads_more |= text.contains("#pragma GCC pch_preprocess");
        // The assembler has directives of its own, and its own places to look.
        let directives = ["incbin", "INCBIN", ".include", ".INCLUDE"];
        for rest in directives.iter().flat_map(|directive| text.split(directive).skip(1)) {
            if rest.starts_with([' ', '\t', '\\', '"']) {
                self.reads_more = true;
                let name = rest.split("\\\"").nth(1).map(|name| name.trim_matches([' ', '"']));
                self.files.extend(name.map(PathBuf::from).filter(|file| file.is_file()));
            }
        }
    }

    /// Whether the text is all that gets compiled. Flags such as `-P` and `-dM` leave no sign of
    /// which files were read, and then it may not be.
    pub(super) fn is_complete(&self) -> bool {
        !self.reads_more && !self.own_files.is_empty()
    }
}

/// The file in a line such as `# 12 "/usr/include/math.h" 3`, and whether it is a system header.
fn line_marker(line: &[u8]) -> Option<(PathBuf, bool)> {
    let numbered =
        line.strip_prefix(b"# ").filter(|rest| rest.first().is_some_and(u8::is_ascii_digit))?;
    let mut bytes = numbered.iter().copied().skip_while(|byte| *byte != b'"').skip(1);
    let mut name = Vec::new();
    loop {
        let byte = match bytes.next()? {
            b'"' => return Some((os::path_from(&name), bytes.any(|flag| flag == b'3'))),
            b'\\' => match bytes.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                first @ b'0'..=b'3' => {
                    let digits = [first, bytes.next()?, bytes.next()?];
                    u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()?
                }
                escaped => escaped,
            },
            plain => plain,
        };
        name.push(byte);
    }
}
