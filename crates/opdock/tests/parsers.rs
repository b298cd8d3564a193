//! Seeded property tests: the fuzz targets' checks, on damaged copies of good inputs.

#[path = "../../../fuzz/src/lib.rs"]
mod checks;

use opdock::embedded::{Node, Tree};
use opdock_testkit::{native_plugin, repo, scratch};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::cell::Cell;

#[derive(Clone, Debug)]
enum Damage {
    Overwrite(Vec<u8>),
    Insert(Vec<u8>),
    Delete(usize),
    Repeat(usize),
}

fn damage() -> impl Strategy<Value = Damage> {
    let bytes = prop_oneof![
        prop::collection::vec(any::<u8>(), 1..3),
        "[ -~]".prop_map(String::into_bytes),
        select(vec![0, 1, 2, 0xffff_ffff, 1 << 63, u64::MAX])
            .prop_map(|word| word.to_le_bytes().to_vec()),
    ];
    prop_oneof![
        6 => bytes.clone().prop_map(Damage::Overwrite),
        1 => bytes.prop_map(Damage::Insert),
        1 => (1..9_usize).prop_map(Damage::Delete),
        1 => (1..9_usize).prop_map(Damage::Repeat),
    ]
}

fn apply(data: &mut Vec<u8>, at: Index, damage: Damage) {
    let at = at.index(data.len() + 1);
    let span = |length: usize| at..data.len().min(at + length);
    let (range, new) = match damage {
        Damage::Overwrite(bytes) => (span(bytes.len()), bytes),
        Damage::Insert(bytes) => (span(0), bytes),
        Damage::Delete(length) => (span(length), Vec::new()),
        Damage::Repeat(length) => (span(0), data[span(length)].to_vec()),
    };
    data.splice(range, new);
}

fn survives_damage(check: fn(&[u8]) -> bool, cases: u32, seeds: Vec<Vec<u8>>) {
    for seed in &seeds {
        assert!(check(seed), "refused {}", seed.escape_ascii());
    }
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let inputs = (0..seeds.len(), prop::collection::vec((any::<Index>(), damage()), 1..4));
    let accepted = Cell::new(0);
    let outcome = TestRunner::new(config).run(&inputs, |(seed, damages)| {
        let mut data = seeds[seed].clone();
        damages.into_iter().for_each(|(at, damage)| apply(&mut data, at, damage));
        accepted.set(accepted.get() + u32::from(check(&data)));
        Ok(())
    });
    outcome.unwrap();
    assert!((1..cases).contains(&accepted.get()), "{} of {cases} were accepted", accepted.get());
}

fn lines_of(target: &str) -> Vec<Vec<u8>> {
    let text = std::fs::read_to_string(repo(&format!("fuzz/seeds/{target}.txt"))).unwrap();
    text.lines().map(Vec::from).collect()
}

#[test]
fn embedded_data() {
    let node = |kind, payload, imports: &[usize]| Node { kind, payload, imports: imports.to_vec() };
    let nodes = vec![
        node("_lib", None, &[1, 2]),
        node("cuda", Some(b"code"), &[2]),
        node("c", Some(b""), &[]),
    ];
    survives_damage(checks::embedded, 4000, vec![Tree { nodes }.to_bytes()]);
}

#[test]
fn json() {
    survives_damage(checks::json, 4000, lines_of("json"));
}

#[test]
#[cfg(feature = "reflect")]
fn object_graphs() {
    survives_damage(checks::graph, 4000, lines_of("graph"));
}

#[test]
fn dtype_names() {
    survives_damage(checks::dtype, 2000, lines_of("dtype"));
}

#[test]
fn device_names() {
    survives_damage(checks::device, 2000, lines_of("device"));
}

#[test]
fn library_files() {
    let folder = scratch();
    // Without padding, most damage falls on something that is read.
    let flags = ["-s", "-Wl,-z,noseparate-code,-z,norelro", "-DPREFIX=\"seed\""];
    let path =
        native_plugin("tests/fixtures/loading/plugin.c", folder.path().join("seed.so"), &flags);
    survives_damage(checks::elf, 1000, vec![std::fs::read(path).unwrap()]);
}

#[test]
#[cfg(feature = "safetensors")]
fn safetensors_files() {
    let header = br#"{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#;
    let seed = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 8]].concat();
    survives_damage(checks::safetensors, 1000, vec![seed]);
}

#[test]
fn schemas() {
    survives_damage(checks::schema, 4000, lines_of("schema"));
}

#[test]
fn manifests() {
    let seed = String::from_utf8(lines_of("manifest").concat()).unwrap().replace("\\n", "\n");
    survives_damage(checks::manifest, 2000, vec![seed.into()]);
}

#[test]
fn saved_ops() {
    survives_damage(checks::saved_op, 2000, lines_of("saved_op"));
}
