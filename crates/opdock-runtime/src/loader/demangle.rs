//! Makes C++ symbols readable.

/// The whole signature.
#[cfg(feature = "cxx")]
fn readable(symbol: &str) -> Option<String> {
    /// Text that refuses to grow long. A mangled name can double in length with every few bytes.
    struct Bounded(String);

    impl std::fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0 += text;
            if self.0.len() <= 4096 { Ok(()) } else { Err(std::fmt::Error) }
        }
    }

    let mut text = Bounded(String::new());
    let parsed = cpp_demangle::Symbol::new(symbol).ok()?;
    parsed.structured_demangle(&mut text, &Default::default()).ok().map(|()| text.0)
}

/// A symbol as errors show it. A demangler would make a host without `cxx` a third larger.
pub(super) fn demangle(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    #[cfg(feature = "cxx")]
    if let Some(text) = symbol.starts_with("_Z").then(|| readable(&symbol)).flatten() {
        return text;
    }
    symbol.into()
}
