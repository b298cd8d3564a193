//! What must hold for any input to each parser. Each function says whether the input was accepted.
//!
//! The fuzz targets call these, and so do the seeded tests in `crates/opdock/tests/parsers.rs`.

use opdock::ops::{Declaration, Instance, Manifest, Op, Schema};
use opdock::{DType, Device, LibraryFile, Requirements};
use std::fmt::{Debug, Display};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::str::FromStr;

/// A file that holds `data` until this thread's next call. Making one for each input is slow.
pub fn file_with(data: &[u8]) -> PathBuf {
    thread_local! {
        static FILE: tempfile::NamedTempFile = tempfile::NamedTempFile::new().unwrap();
    }
    FILE.with(|file| {
        file.as_file().write_all_at(data, 0).unwrap();
        file.as_file().set_len(data.len() as u64).unwrap();
        file.path().to_owned()
    })
}

/// A tree that is accepted has only imports that exist, and is written back as the same tree.
pub fn embedded(data: &[u8]) -> bool {
    let Ok(tree) = opdock::embedded::parse(data) else { return false };
    assert!(tree.nodes.iter().flat_map(|node| &node.imports).all(|at| *at < tree.nodes.len()));
    assert_eq!(opdock::embedded::parse(&tree.to_bytes()).unwrap(), tree);
    true
}

/// All that `serde_json` accepts is accepted, and what is written reads back the same.
pub fn json(data: &[u8]) -> bool {
    use opdock::json::{parse, stringify};
    let Ok(text) = str::from_utf8(data) else { return false };
    let Ok(value) = parse(text) else {
        assert!(serde_json::from_str::<serde_json::Value>(text).is_err(), "refused {text:?}");
        return false;
    };
    let written = stringify(&value, None).unwrap();
    let indented = stringify(&value, Some(1)).unwrap();
    assert_eq!(stringify(&parse(&indented).unwrap(), None).unwrap(), written);
    true
}

fn reads_back<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(data: &[u8]) -> bool {
    let Ok(value) = String::from_utf8_lossy(data).parse::<T>() else { return false };
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    true
}

/// A dtype prints as a name of the same dtype.
pub fn dtype(data: &[u8]) -> bool {
    reads_back::<DType>(data)
}

/// A device prints as a name of the same device.
pub fn device(data: &[u8]) -> bool {
    reads_back::<Device>(data)
}

/// Every question about a library's file has an answer or an error. Nothing is loaded.
pub fn elf(data: &[u8]) -> bool {
    let Ok(library) = LibraryFile::open(file_with(data)) else { return false };
    assert!(library.functions().is_sorted());
    for name in library.names_after("").iter().take(8) {
        if let Ok(Some(bytes)) = library.variable(name) {
            assert!(bytes.len() <= data.len());
        }
    }
    // A needed name with a slash is a path, and a random path should not be opened.
    if !library.needed_libraries().iter().any(|name| name.contains('/'))
        && let Ok(needs) = Requirements::of(&library)
    {
        let lacks_some =
            needs.symbols.iter().chain(&needs.libraries).any(|need| !need.is_available);
        assert!(!lacks_some || !needs.problems().is_empty());
    }
    true
}

/// Each tensor of a file that opens is within the file, or is refused.
#[cfg(feature = "safetensors")]
pub fn safetensors(data: &[u8]) -> bool {
    let Ok(reader) = opdock::safetensors::Reader::open(file_with(data)) else { return false };
    let tensors = reader.names().into_iter().filter_map(|name| reader.read(name).ok());
    assert!(tensors.map(|it| it.as_bytes().unwrap().len()).sum::<usize>() <= data.len());
    true
}

/// A schema prints as text that reads back and prints the same.
pub fn schema(data: &[u8]) -> bool {
    let Ok(schema) = String::from_utf8_lossy(data).parse::<Schema>() else { return false };
    let text = schema.to_string();
    assert_eq!(text.parse::<Schema>().unwrap().to_string(), text);
    true
}

/// A manifest that is accepted has a name that a plugin may have.
pub fn manifest(data: &[u8]) -> bool {
    let Ok(manifest) = Manifest::parse(data) else { return false };
    Manifest::check_name(&manifest.name).unwrap();
    true
}

/// A saved op that loads is saved again as one that loads the same.
pub fn saved_op(data: &[u8]) -> bool {
    const SCHEMA: &str =
        "f(x: T[N], eps: float = 1e-6, axes: list[int] = [0], mode: str = \"a\") -> (y: T[N])";
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| {
        let kernel = opdock::Function::new(|| ());
        let declaration = Declaration::new(SCHEMA).unwrap().kernel("cpu", kernel).unwrap();
        opdock::ops::register(&Op::new("fuzz", "1.2.0", declaration).unwrap()).unwrap();
    });
    let Ok(instance) = Instance::from_json(&String::from_utf8_lossy(data)) else { return false };
    let saved = instance.to_json().unwrap();
    assert_eq!(Instance::from_json(&saved).unwrap().to_json().unwrap(), saved);
    true
}

/// A graph that is read can be printed, hashed and copied, and is stored again as an equal one.
#[cfg(feature = "reflect")]
pub fn graph(data: &[u8]) -> bool {
    use opdock::reflect::{deep_copy, equal, from_json_graph, hash, repr, to_json_graph};
    let json = opdock::json::parse(&String::from_utf8_lossy(data));
    let Ok(value) = json.and_then(|json| from_json_graph(&json)) else { return false };
    drop(repr(&value));
    hash(&deep_copy(&value).unwrap()).unwrap();
    let stored = to_json_graph(&value, &opdock::Value::NONE).unwrap();
    let again = to_json_graph(&from_json_graph(&stored).unwrap(), &opdock::Value::NONE).unwrap();
    assert!(equal(&stored, &again).unwrap());
    true
}
