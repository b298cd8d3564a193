//! The tokens of a schema, and errors that point at them.

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    at: usize,
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut lexer = Self { text, at: 0 };
        lexer.advance(0);
        lexer
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Takes `length` bytes, and skips the white space after them.
    fn advance(&mut self, length: usize) -> &'a str {
        let (token, rest) = self.rest().split_at(length);
        self.at = self.text.len() - rest.trim_start().len();
        token
    }

    /// The text that has been read since `start`.
    pub(super) fn since(&self, start: Self) -> &'a str {
        &self.text[start.at..self.at]
    }

    pub(super) fn is_done(&self) -> bool {
        self.rest().is_empty()
    }

    pub(super) fn sees(&self, punctuation: &str) -> bool {
        self.rest().starts_with(punctuation)
    }

    pub(super) fn eat(&mut self, punctuation: &str) -> bool {
        self.sees(punctuation) && !self.advance(punctuation.len()).is_empty()
    }

    pub(super) fn expect(&mut self, punctuation: &str) -> Result<()> {
        if self.eat(punctuation) { Ok(()) } else { Err(self.expected(&format!("`{punctuation}`"))) }
    }

    pub(super) fn word(&self) -> &'a str {
        let rest = self.rest();
        &rest[..rest.find(|c| !is_name_character(c)).unwrap_or(rest.len())]
    }

    pub(super) fn eat_word(&mut self, word: &str) -> bool {
        self.word() == word && self.eat(word)
    }

    /// Takes a word only if this punctuation follows it, which it takes too.
    pub(super) fn eat_word_and(&mut self, word: &str, punctuation: &str) -> bool {
        let mut after = *self;
        (after.eat_word(word) && after.eat(punctuation)).then(|| *self = after).is_some()
    }

    pub(super) fn sees_quote(&self) -> bool {
        self.sees("\"") || self.sees("'")
    }

    /// `what` says which name is expected.
    pub(super) fn name(&mut self, what: &str) -> Result<&'a str> {
        let word = self.word();
        if word.is_empty() || word.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(self.expected(what));
        }
        Ok(self.advance(word.len()))
    }

    pub(super) fn size(&mut self) -> Option<usize> {
        let size = self.word().parse::<isize>().ok()?;
        self.advance(self.word().len());
        Some(size.cast_unsigned())
    }

    /// A number, or a word such as `true`, `float32` or `cuda:0`.
    pub(super) fn bare_literal(&mut self) -> &'a str {
        let rest = self.rest();
        self.advance(
            rest.find(|c| !is_name_character(c) && !"+-.:".contains(c)).unwrap_or(rest.len()),
        )
    }

    /// Text in single or double quotes, in which a backslash escapes the next character.
    pub(super) fn quoted(&mut self) -> Result<Option<String>> {
        let mut characters = self.rest().char_indices();
        let Some((_, quote @ ('"' | '\''))) = characters.next() else { return Ok(None) };
        let mut text = String::new();
        while let Some((at, character)) = characters.next() {
            match character {
                '\\' => text.extend(
                    characters.next().map(|(_, next)| if next == 'n' { '\n' } else { next }),
                ),
                _ if character == quote => {
                    self.advance(at + 1);
                    return Ok(Some(text));
                }
                _ => text.push(character),
            }
        }
        Err(self.error("this quote is never closed"))
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        match (self.word(), self.rest().chars().next()) {
            (_, None) => self.error(&format!("expected {what}, but the text ends")),
            ("", Some(character)) => self.error(&format!("expected {what}, found `{character}`")),
            (word, _) => self.error(&format!("expected {what}, found `{word}`")),
        }
    }

    /// An error that shows the line, with a mark under the next token.
    pub(super) fn error(&self, problem: &str) -> Error {
        let before = &self.text[..self.at];
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        let line = self.text[line_start..].lines().next().unwrap_or_default().replace('\t', " ");
        let column = before[line_start..].chars().count() + 1;
        let row = if self.text.trim_end().contains('\n') {
            format!("line {}, ", before.matches('\n').count() + 1)
        } else {
            String::new()
        };
        let indent = " ".repeat(column - 1);
        Error::new(format!("{row}column {column}: {problem}\n  {line}\n  {indent}^"))
    }
}
