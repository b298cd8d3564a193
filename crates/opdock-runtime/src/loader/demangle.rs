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

/// The qualified name beside the symbol. A whole demangler would make a small host a third larger.
#[cfg(not(feature = "cxx"))]
fn readable(symbol: &str) -> Option<String> {
    qualified_name(symbol).map(|name| format!("{symbol} ({name})"))
}

/// The plain names that a symbol starts with, after any letters that say what kind it is.
#[cfg(any(test, not(feature = "cxx")))]
fn qualified_name(symbol: &str) -> Option<String> {
    let start = symbol.find(|c: char| c.is_ascii_digit())?;
    let (kind, mut rest) = symbol.split_at(start);
    let mut names = Vec::from_iter(kind.ends_with("St").then_some("std"));
    while let Some(digits) = rest.find(|c: char| !c.is_ascii_digit()).filter(|digits| *digits > 0) {
        let (name, after) = rest[digits..].split_at_checked(rest[..digits].parse().ok()?)?;
        names.push(name);
        // Outside a nested name, what follows is a parameter.
        rest = if kind.contains('N') { after } else { "" };
    }
    let is_plain = kind[2..].trim_end_matches("St").chars().all(|c| "NKTVIS".contains(c));
    (is_plain && !names.is_empty()).then(|| names.join("::"))
}

/// A symbol as errors show it.
pub(super) fn demangle(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    symbol.starts_with("_Z").then(|| readable(&symbol)).flatten().unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_qualified_name_is_found_without_a_demangler() {
        let symbols = [
            ("_ZN5maths5scaleEPfl", Some("maths::scale")),
            ("_ZN5maths7largestIiEET_PKS1_", Some("maths::largest")),
            ("_ZNK3tvm3ffi9ModuleObj4kindEv", Some("tvm::ffi::ModuleObj::kind")),
            ("_ZTVN3tvm3ffi9ModuleObjE", Some("tvm::ffi::ModuleObj")),
            ("_ZSt9terminatev", Some("std::terminate")),
            ("_Z4draw5Shape", Some("draw")),
            ("_Zpl5ShapeS_", None),
            ("_Znwm", None),
            ("_Z99short", None),
            ("_Z1é", None),
            ("_Z7", None),
        ];
        for (symbol, name) in symbols {
            assert_eq!(super::qualified_name(symbol).as_deref(), name, "{symbol}");
        }
    }
}
