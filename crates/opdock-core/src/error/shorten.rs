//! Keeps messages short, however long the input that they quote.

use std::fmt::{self, Write};

const GAP: &str = "...";

/// Collects text, and keeps only so many bytes from its start and from its end.
struct Ends {
    text: String,
    start: usize,
    end: usize,
}

impl Ends {
    fn of(text: impl fmt::Display, start: usize, end: usize) -> String {
        let mut ends = Self { text: String::new(), start, end };
        _ = write!(ends, "{text}");
        ends.cut();
        ends.text
    }

    fn limit(&self) -> usize {
        self.start + GAP.len() + self.end
    }

    fn cut(&mut self) {
        if self.text.len() > self.limit() {
            let from = self.text.floor_char_boundary(self.start);
            let to = self.text.ceil_char_boundary(self.text.len() - self.end);
            self.text.replace_range(from..to, GAP);
        }
    }
}

impl Write for Ends {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let limit = self.limit();
        if piece.len() > 3 * limit {
            self.text += &piece[..piece.ceil_char_boundary(limit)];
            self.text += &piece[piece.floor_char_boundary(piece.len() - limit)..];
        } else {
            self.text += piece;
        }
        if self.text.len() > 2 * limit {
            self.cut();
        }
        Ok(())
    }
}

/// The start and the end of an input, for quoting it. [`error!`] does this to every long word.
pub fn excerpt(input: impl fmt::Display) -> String {
    Ends::of(input, 200, 50)
}

/// Cuts `text` to about 2,000 bytes, and each very long word in it to its two ends.
fn shorten_sentence(text: &str) -> String {
    Ends::of(text, 1400, 600).split_inclusive(' ').map(excerpt).collect()
}

fn within_limit(text: impl fmt::Display) -> String {
    Ends::of(text, 48_000, 16_000)
}

/// Shortens each line separately, for a report such as a compiler's log.
pub(super) fn shorten_lines(report: impl fmt::Display) -> String {
    within_limit(report).split_inclusive('\n').map(shorten_sentence).collect()
}

/// Shortens a message as one sentence, or line by line if its first line ends in a colon.
pub(super) fn shorten(message: impl fmt::Display) -> String {
    let message = within_limit(message);
    match message.split_once('\n') {
        _ if message.len() <= 250 => message,
        Some((first, _)) if first.ends_with(':') => shorten_lines(message),
        _ => shorten_sentence(&message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_of_a_long_input_are_kept() {
        let name = "é".repeat(100_000);
        let message = shorten(format_args!("there is no `{name}`; check the name"));
        assert!(message.starts_with("there is no `éé") && message.ends_with("é`; check the name"));
        assert!(message.len() < 300 && message.contains("é...é"), "{message}");

        let message = shorten(format_args!("{:?} is too long", vec![7; 100_000]));
        assert!(message.starts_with("[7, 7") && message.ends_with("7] is too long"));
        assert!(message.len() < 2010);
        assert!(shorten(format_args!("there is no `{}`", "a b\n".repeat(100_000))).len() < 2010);
    }

    #[test]
    fn a_compilers_log_stays_whole() {
        let log = format!("the compiler gave an error:\n{}", "line 1: expected `;`\n".repeat(500));
        assert_eq!(shorten(&log), log);
    }
}
