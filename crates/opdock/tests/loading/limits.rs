//! Past a limit, the refusal is quick and clear.

use crate::support::*;
use opdock::embedded::{self, MAX_MODULES, Node, Tree};
use opdock::{LoadOptions, Value, json, registry};
use opdock_testkit::assert_fails;
use std::fs;
use std::sync::mpsc;

#[test]
fn json_nests_to_its_limit_and_no_further() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let deepest = json::parse(&nested(json::MAX_DEPTH)).unwrap();
    assert_eq!(json::stringify(&deepest, None).unwrap(), nested(json::MAX_DEPTH));
    assert_fails(json::parse(&nested(json::MAX_DEPTH + 1)), &["deeper than 512"]);
    assert_fails(json::parse(&"{\"a\":".repeat(1_000_000)), &["deeper than 512"]);
    assert_fails(json::stringify(&vec![deepest].into(), None), &["deeper than 512"]);
}

#[test]
fn freeing_a_deep_container_does_not_recurse() {
    let innermost = opdock::Array::new(&[]);
    let witness = innermost.as_object().downgrade();
    drop((0..200_000).fold(Value::from(innermost), |inner, _| vec![inner].into()));
    assert!(witness.upgrade().is_none());
}

#[test]
fn sizes_in_embedded_data_are_checked_before_they_are_used() {
    let words =
        |words: &[usize]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    assert_fails(embedded::parse(&words(&[usize::MAX])), &["truncated"]);
    assert_fails(embedded::parse(&words(&[8, MAX_MODULES + 2])), &["over the limit"]);
    assert_fails(embedded::parse(&words(&[8, MAX_MODULES])), &["truncated"]);
    let node = Node { kind: &"k".repeat(257), payload: Some(b""), imports: vec![] };
    assert_fails(embedded::parse(&Tree { nodes: vec![node] }.to_bytes()), &["at most 256 bytes"]);
}

#[test]
fn a_long_chain_of_embedded_modules_needs_no_deep_stack() {
    let link = |at: usize| Node {
        kind: "link",
        payload: Some(b""),
        imports: (at + 1..100_000).take(1).collect(),
    };
    let tree = Tree { nodes: (0..100_000).map(link).collect() };
    assert!(embedded::parse(&tree.to_bytes()).unwrap() == tree);
}

#[test]
fn a_huge_table_in_a_file_is_refused_unread() {
    let builds = Builds::new("huge");
    let path = builds.build("plugin.so", &[]);
    let mut bytes = fs::read(&path).unwrap();
    let is_dynamic = |header: &&mut [u8]| header[..4] == [2, 0, 0, 0];
    let header = bytes[64..].chunks_mut(56).find(is_dynamic).unwrap();
    header[32..40].copy_from_slice(&(2_u64 << 30).to_le_bytes());
    fs::write(&path, bytes).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_len(3 << 30).unwrap();
    assert_fails(opdock::LibraryFile::open(&path), &["over the limit"]);
}

#[test]
fn a_library_that_loads_itself_for_ever_is_stopped() {
    let builds = Builds::new("again");
    let path = builds.build("plugin.so", &["ON_LOAD:again.load"]);
    let (report, errors) = mpsc::channel();
    let again = move || {
        registry::remove("again.version").unwrap();
        let loaded = load_with(LoadOptions::new().private_copy(true), &path);
        _ = loaded.map_err(|error| report.send(error));
    };
    registry::register("again.load", again).unwrap();
    registry::get("again.load").unwrap().call(()).unwrap();
    assert_fails(Err::<(), _>(errors.try_recv().unwrap()), &["nested deeper than the limit of 32"]);
}
