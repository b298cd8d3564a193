//! Shows on a terminal that long work is under way.

use indicatif::{ProgressBar, ProgressStyle};
use std::time::Duration;

/// A line on stderr with a spinner and the time so far, which is erased when this is dropped.
/// Drop it before printing. Nothing is drawn unless stderr is a terminal.
#[must_use = "the line is erased when this is dropped"]
pub fn show(work: impl std::fmt::Display) -> ProgressBar {
    let spinner = ProgressBar::new_spinner();
    if !spinner.is_hidden()
        && let Ok(style) = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
    {
        spinner.set_style(style);
        spinner.set_message(work.to_string().replace(char::is_control, " "));
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}
