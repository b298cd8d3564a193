//! The one error type, which crosses the ABI.

/// Makes an [`Error`](crate::Error) of a kind, such as `ValueError`, with a formatted message.
///
/// The message may quote input of any length, as the middle of a very long word or sentence is left
/// out. [`Error::new`](crate::Error::new) keeps a message whole.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::formatted(stringify!($kind), format_args!($($message)+))
    };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! fail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns early with an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::fail!($($error)+),
        }
    };
}

pub(crate) mod no_memory;
pub(crate) mod raised;
pub(crate) mod shorten;

use crate::Object;
use crate::object::alloc::{body, try_new_object_with_tail};
use crate::object::nested::Nested;
use opdock_abi::*;
use shorten::{shorten, shorten_lines};
use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error with a kind, a message, and optionally a cause and a backtrace.
///
/// The kind names a Python exception class, such as `ValueError`. `Display` shows the message
/// alone. Backtraces are captured only if `OPDOCK_BACKTRACE=1`.
#[derive(Clone)]
#[repr(transparent)]
pub struct Error(Object);

crate::object::object_wrapper!(Error, kTVMFFIError, "ffi.Error");

#[repr(C)]
struct Body {
    cell: TVMFFIErrorCell,
    backtrace: Vec<u8>,
    _cause: Nested,
    _context: Nested,
}

impl Body {
    /// Appends `text` to the backtrace, unless there is no memory for it.
    fn add_backtrace(&mut self, text: &[u8]) {
        if !text.is_empty() && self.backtrace.try_reserve(text.len() + 1).is_ok() {
            self.backtrace.extend_from_slice(text);
        }
        self.cell.backtrace = TVMFFIByteArray::EMPTY;
        if !self.backtrace.is_empty() {
            // C readers may rely on a final NUL, which the size leaves out.
            self.backtrace.push(0);
            self.backtrace.pop();
            self.cell.backtrace =
                TVMFFIByteArray { data: self.backtrace.as_ptr(), size: self.backtrace.len() };
        }
    }
}

unsafe extern "C" fn update_backtrace(
    error: TVMFFIObjectHandle,
    text: *const TVMFFIByteArray,
    mode: i32,
) {
    // SAFETY: this is installed only in a `Body`, and C updates an error that it alone is using.
    let (text, body) =
        unsafe { (no_memory::try_copy((*text).as_slice()), &mut *body::<Body>(error)) };
    if mode == kTVMFFIBacktraceUpdateModeReplace {
        body.backtrace.clear();
    }
    body.add_backtrace(&text.unwrap_or_default());
}

/// Reads `OPDOCK_BACKTRACE` once. No lock guards that, as the child of a `fork` could find it held.
fn wants_backtraces() -> bool {
    const UNKNOWN: u8 = 2;
    static WANTED: AtomicU8 = AtomicU8::new(UNKNOWN);
    if WANTED.load(Ordering::Relaxed) == UNKNOWN {
        let wanted =
            std::env::var_os("OPDOCK_BACKTRACE").is_some_and(|on| !on.is_empty() && on != "0");
        WANTED.store(wanted.into(), Ordering::Relaxed);
    }
    WANTED.load(Ordering::Relaxed) == 1
}

impl Error {
    /// Makes an error with exactly this message.
    pub fn new(kind: &str, message: &str) -> Self {
        Self::from_parts(
            kind.as_bytes(),
            message.as_bytes(),
            Self::capture().as_bytes(),
            None,
            None,
        )
    }

    #[doc(hidden)]
    #[cold]
    pub fn formatted(kind: &str, message: fmt::Arguments<'_>) -> Self {
        match message.as_str() {
            Some(text) => Self::new(kind, text),
            None => Self::new(kind, &shorten(message)),
        }
    }

    /// This thread's backtrace in the ABI's format, or nothing if backtraces are off.
    #[doc(hidden)]
    pub fn capture() -> String {
        if !wants_backtraces() {
            return String::new();
        }
        let text = std::backtrace::Backtrace::force_capture().to_string();
        let mut lines = text.lines().map(str::trim).peekable();
        let mut frames = String::new();
        while let Some(line) = lines.next() {
            let function = line.split_once(": ").map_or(line, |(_, name)| name);
            let place = lines.next_if(|next| next.starts_with("at ")).map_or("", |at| &at[3..]);
            let mut place = place.rsplitn(3, ':').skip(1);
            let (number, file) = (place.next().unwrap_or("0"), place.next().unwrap_or("<unknown>"));
            frames += &format!("  File \"{file}\", line {number}, in {function}\n");
        }
        frames
    }

    /// Makes an error with every part given, and captures no backtrace.
    #[doc(hidden)]
    pub fn from_parts(
        kind: &[u8],
        message: &[u8],
        backtrace: &[u8],
        cause: Option<Error>,
        context: Option<Object>,
    ) -> Self {
        let handle = |object: Option<&Object>| object.map_or(std::ptr::null_mut(), Object::as_raw);
        let made = try_new_object_with_tail(kTVMFFIError, kind.len() + message.len() + 2, |tail| {
            // SAFETY: the tail has room for both texts, each with its NUL.
            let (kind, message) = unsafe {
                (
                    crate::value::write_c_text(tail, kind),
                    crate::value::write_c_text(tail.add(kind.len() + 1), message),
                )
            };
            let cell = TVMFFIErrorCell {
                kind,
                message,
                backtrace: TVMFFIByteArray::EMPTY,
                update_backtrace: Some(update_backtrace),
                cause_chain: handle(cause.as_ref().map(|cause| &cause.0)),
                extra_context: handle(context.as_ref()),
            };
            let (_cause, _context) = (Nested(cause.map(Object::from)), Nested(context));
            let mut body = Body { cell, backtrace: Vec::new(), _cause, _context };
            body.add_backtrace(backtrace);
            body
        });
        made.map_or_else(|no_memory| no_memory, Self)
    }

    /// The same error, with `cause` as what led to it.
    pub fn caused_by(self, cause: Error) -> Self {
        self.reworded(&self.message(), Some(cause))
    }

    /// The same error, with `"{prefix}: "` before its message.
    #[cold]
    pub fn prefixed(self, prefix: impl fmt::Display) -> Self {
        self.surrounded(|| [shorten(prefix) + ": ", String::new()])
    }

    /// The same error, with `note` on a line of its own after its message.
    #[cold]
    pub fn with_note(self, note: impl fmt::Display) -> Self {
        self.surrounded(|| [String::new(), format!("\n  {}", shorten_lines(note))])
    }

    fn surrounded(self, texts: impl FnOnce() -> [String; 2]) -> Self {
        if self.is_last_resort() {
            return self;
        }
        let [mut message, after] = texts();
        match message.try_reserve(self.message().len() + after.len()) {
            Ok(()) => self.reworded(&(message + &self.message() + &after), self.cause().cloned()),
            Err(_) => self,
        }
    }

    fn duplicate(&self) -> Self {
        self.reworded(&self.message(), self.cause().cloned())
    }

    fn reworded(&self, message: &str, cause: Option<Error>) -> Self {
        if self.is_last_resort() {
            return self.clone();
        }
        let (kind, context) = (self.kind().as_bytes(), self.extra_context().cloned());
        Self::from_parts(kind, message.as_bytes(), self.backtrace().as_bytes(), cause, context)
    }

    fn cell(&self) -> *const TVMFFIErrorCell {
        body(self.0.as_raw())
    }

    /// The class of error, such as `ValueError`.
    pub fn kind(&self) -> &str {
        // SAFETY: every error's cell has `kind`, whose text never changes while the error lives.
        str::from_utf8(unsafe { (*self.cell()).kind.as_slice() }).unwrap_or("RuntimeError")
    }

    /// What went wrong.
    pub fn message(&self) -> Cow<'_, str> {
        // SAFETY: every error's cell has `message`, whose text never changes while it lives.
        String::from_utf8_lossy(unsafe { (*self.cell()).message.as_slice() })
    }

    /// Where it went wrong, the innermost call first. It may be empty.
    pub fn backtrace(&self) -> String {
        // SAFETY: every error has this field. It is copied at once, as C may later replace it.
        String::from_utf8_lossy(unsafe { (*self.cell()).backtrace.as_slice() }).into_owned()
    }

    /// The error that led to this one.
    pub fn cause(&self) -> Option<&Error> {
        self.links()?[0].as_ref()?.downcast_ref()
    }

    /// An object that the error's maker attached, such as a Python exception.
    pub fn extra_context(&self) -> Option<&Object> {
        self.links()?[1].as_ref()
    }

    fn links(&self) -> Option<&[Option<Object>; 2]> {
        // SAFETY: an error from before ABI 0.1.8 has a string in place of these fields, whose first
        // word points at the kind. In any other they are two nullable handles that never change.
        unsafe {
            let links = &raw const (*self.cell()).cause_chain;
            let is_old = (*links).cast_const().cast() == (*self.cell()).kind.data;
            (!is_old).then(|| &*links.cast())
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {self}", self.kind())?;
        for cause in std::iter::successors(self.cause(), |error| error.cause()) {
            write!(f, "\ncaused by {}: {cause}", cause.kind())?;
        }
        match self.backtrace().trim_end() {
            "" => Ok(()),
            backtrace => write!(f, "\n{backtrace}"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.cause()?)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => "FileNotFoundError",
            std::io::ErrorKind::PermissionDenied => "PermissionError",
            std::io::ErrorKind::OutOfMemory => "MemoryError",
            _ => "OSError",
        };
        Self::new(kind, &error.to_string())
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        message.as_str().into()
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::new("RuntimeError", message)
    }
}

impl From<Box<dyn std::error::Error + Send + Sync>> for Error {
    fn from(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        error.downcast().map_or_else(|other| other.to_string().into(), |ours| *ours)
    }
}

/// Says what was being done when a result failed.
pub trait Context<T> {
    /// If the result is an error, puts the text and a colon before its message.
    fn context<D: fmt::Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    #[inline]
    fn context<D: fmt::Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            if error.is_last_resort() { error } else { error.prefixed(doing()) }
        })
    }
}

#[cfg(feature = "schema")]
impl From<opdock_schema::Error> for Error {
    fn from(error: opdock_schema::Error) -> Self {
        Self::formatted(error.kind(), format_args!("{error}"))
    }
}
