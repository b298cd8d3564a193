//! Makes a library's text safe to put in Rust code, as names and as comments.

use heck::ToSnakeCase;
use std::collections::HashSet;

const KEYWORDS: &str = "Self abstract as async await become box break const continue crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override \
    priv pub ref return self static struct super trait true try type typeof unsafe unsized use \
    virtual where while yield";

pub fn is_keyword(name: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword == name)
}

/// The identifiers of one scope.
pub struct Scope(HashSet<String>);

impl Scope {
    /// `reserved` is what the generated code itself names there, separated by spaces.
    pub fn new(reserved: &str) -> Self {
        Self(reserved.split(' ').map(str::to_owned).collect())
    }

    /// A new name for a function or a parameter.
    pub fn value(&mut self, text: &str) -> String {
        let private = if text.starts_with('_') { "_" } else { "" };
        let name = ascii(text).to_snake_case();
        match name.chars().next() {
            None => self.unique("unnamed".to_owned()),
            Some('0'..='9') => self.unique(format!("_{name}")),
            Some(_) => self.unique(format!("{private}{name}")),
        }
    }

    /// A new name for a type, from the last part of its key.
    pub fn type_name(&mut self, key: &str) -> String {
        let last = ascii(key.rsplit('.').next().unwrap_or(key));
        let words = last.split('_').filter_map(|word| word.split_at_checked(1));
        let name: String = words.map(|(first, rest)| first.to_uppercase() + rest).collect();
        self.unique(if name.starts_with(char::is_alphabetic) {
            name
        } else {
            format!("Type{name}")
        })
    }

    fn unique(&mut self, name: String) -> String {
        let first = if is_keyword(&name) { format!("{name}_") } else { name.clone() };
        let mut candidates = [first].into_iter().chain((2..).map(|count| format!("{name}{count}")));
        candidates.find(|candidate| self.0.insert(candidate.clone())).unwrap_or_default()
    }
}

fn ascii(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// A doc comment. Unless it is one plain line, it is fenced, so that no part becomes a doctest,
/// a link or HTML.
pub fn doc_comment(text: &str, indent: &str) -> String {
    // The compiler refuses a comment that changes the direction of text.
    let is_refused =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut lines: Vec<String> =
        text.trim().lines().map(|line| line.replace(is_refused, " ")).collect();
    let is_markup =
        |line: &String| ["[", "<", "://", "```", "~~~"].iter().any(|mark| line.contains(mark));
    if lines.len() > 1 || lines.iter().any(is_markup) {
        let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        lines.insert(0, format!("{fence}text"));
        lines.push(fence);
    }
    lines
        .iter()
        .map(|line| format!("{indent}/// {}", line.trim_end()).trim_end().to_owned() + "\n")
        .collect()
}
