//! Events go to `tracing`, and to stderr at the level that `OPDOCK_LOG` names.

use std::sync::LazyLock;
use tracing::Level;
use tracing::level_filters::LevelFilter;

/// Logs at a `tracing` level: `log!(INFO, "loaded {path}")`.
#[doc(hidden)]
#[macro_export]
macro_rules! log {
    ($level:ident, $($message:tt)+) => {{
        ::tracing::event!(target: "opdock", ::tracing::Level::$level, $($message)+);
        if $crate::entry::log_shows(::tracing::Level::$level) {
            $crate::entry::log_line(::tracing::Level::$level, format_args!($($message)+));
        }
    }};
}

#[doc(hidden)]
#[inline]
pub fn log_shows(level: Level) -> bool {
    static CHOSEN: LazyLock<Option<LevelFilter>> = LazyLock::new(|| {
        let name = std::env::var("OPDOCK_LOG").ok().filter(|name| !name.is_empty())?;
        // `tracing` would read 1 as "errors only", which is not what anyone means by it.
        Some(name.parse().ok().filter(|_| name != "1").unwrap_or(LevelFilter::INFO))
    });
    match *CHOSEN {
        Some(filter) => level <= filter,
        None => level <= Level::WARN && !tracing::dispatcher::has_been_set(),
    }
}

#[doc(hidden)]
#[cold]
pub fn log_line(level: Level, message: std::fmt::Arguments<'_>) {
    crate::os::write_to_stderr(&format!("opdock {}: {message}\n", level.as_str().to_lowercase()));
}
