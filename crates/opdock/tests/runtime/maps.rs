//! Rust and the C++ headers take turns to change one map, and both must agree with a plain list.

use crate::support::{RELEASES, interop_plugin, show};
use opdock::{Array, Bytes, DType, Device, Dict, Function, Map, Module, Result, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::sync::Mutex;

/// Keys of every kind that hashes differently. Some have equal bits or equal text.
fn keys() -> Vec<Value> {
    let key = |n: i32| match (n / 8, format!("{}{}", n / 8, "x".repeat(n as usize / 8 % 23))) {
        (number, _) if n % 8 == 0 => number.into(),
        (_, text) if n % 8 == 1 => text.into(),
        (_, text) if n % 8 == 2 => Bytes::new(text).into(),
        (number, _) if n % 8 == 3 => f64::from(number).into(),
        (number, _) if n % 8 == 4 => Array::from_iter([number]).into(),
        (number, _) if n % 8 == 5 => Device::cuda(number).into(),
        (number, _) if n % 8 == 6 => DType::new(0, 8, number as u16 + 1).into(),
        (number, _) => (i64::from(number + 1) << 40).into(),
    };
    (0..400).map(key).collect()
}

#[derive(Clone, Debug)]
struct Turn {
    by_cpp: bool,
    clear_first: bool,
    /// Keeping a second reference forces a map to be copied, and a dict to be seen changing.
    while_shared: bool,
    /// The position of a key, and its new value or `None` to erase it.
    edits: Vec<(usize, Option<u16>)>,
}

/// Few keys keep a map near the change from small to dense. Many make it grow and collide.
fn games() -> impl Strategy<Value = (bool, Vec<Turn>)> {
    let turns = prop_oneof![Just((7, 5)), Just((40, 30)), Just((400, 150))].prop_flat_map(
        |(key_count, edit_count): (usize, usize)| {
            let edit = (0..key_count, proptest::option::weighted(0.7, any::<u16>()));
            let flags =
                (any::<bool>(), proptest::bool::weighted(0.1), proptest::bool::weighted(0.2));
            let turn = (flags, vec(edit, 0..edit_count)).prop_map(
                |((by_cpp, clear_first, while_shared), edits)| Turn {
                    by_cpp,
                    clear_first,
                    while_shared,
                    edits,
                },
            );
            vec(turn, 1..10)
        },
    );
    (any::<bool>(), turns)
}

/// On the heap, so that a value that is lost or freed twice shows under a memory checker.
fn stored(number: u16) -> Value {
    format!("the value {number}").into()
}

struct Game {
    plugin: Module,
    /// `map` or `dict`.
    kind: &'static str,
    keys: Vec<Value>,
}

impl Game {
    fn cpp(&self, action: &str, args: impl opdock::Args) -> Result<Value> {
        self.plugin.function(&format!("{}_{action}", self.kind))?.call(args)
    }

    fn play_in_cpp(&self, mut table: Value, turn: &Turn) -> Result<Value> {
        if turn.clear_first {
            table = self.cpp("clear", (table,))?;
        }
        let edit =
            |&(key, value): &(usize, Option<u16>)| (self.keys[key].clone(), value.map(stored));
        let slot = Mutex::new(table);
        let take = Function::new(move || std::mem::take(&mut *slot.lock().unwrap()));
        self.cpp("edit", (take, Vec::from_iter(turn.edits.iter().map(edit))))
    }

    fn play_in_rust(&self, table: Value, turn: &Turn) -> Result<Value> {
        let edits =
            turn.edits.iter().map(|&(key, value)| (self.keys[key].clone(), value.map(stored)));
        if let Some(dict) = table.downcast_ref::<Dict>() {
            if turn.clear_first {
                dict.clear();
            }
            for (key, value) in edits {
                if value.is_some() { dict.insert(key, value) } else { dict.remove(key) }?;
            }
            return Ok(table);
        }
        let mut map = if turn.clear_first { Map::default() } else { table.get()? };
        drop(table);
        for (key, value) in edits {
            if value.is_some() { map.insert(key, value) } else { map.remove(key) }?;
        }
        Ok(map.into())
    }

    /// Checks lookups and iteration on both sides, and returns the order of the keys.
    fn check(&self, table: &Value, model: &[(usize, u16)]) -> Result<Vec<usize>> {
        let found_by_cpp: Vec<Value> = self.cpp("look_up", (table, self.keys.clone()))?.get()?;
        for (at, key) in self.keys.iter().enumerate() {
            let found_by_rust = match table.downcast_ref::<Map>() {
                Some(map) => map.lookup(key)?.cloned(),
                None => table.get::<Dict>()?.get(key.clone())?,
            };
            let expected = model.iter().find(|entry| entry.0 == at).map(|entry| stored(entry.1));
            let [rust, cpp, expected] =
                [found_by_rust.as_ref(), Some(&found_by_cpp[at]), expected.as_ref()]
                    .map(|value| value.and_then(Value::as_string_bytes));
            assert_eq!([rust, cpp], [expected; 2], "looking up {key:?}");
        }
        let entries = table.entries().unwrap();
        assert_eq!(show(entries.clone()), show(self.cpp("entries", (table,))?));
        assert_eq!(entries.len(), model.len());
        let position = |key: &Value| {
            model.iter().map(|entry| entry.0).find(|at| self.keys[*at].as_raw() == key.as_raw())
        };
        Ok(entries.iter().map(|(key, _)| position(key).expect("a key of the model")).collect())
    }

    fn play(&self, starts_in_cpp: bool, turns: &[Turn]) -> Result<()> {
        let mut model: Vec<(usize, u16)> = Vec::new();
        let mut table = match self.kind {
            _ if starts_in_cpp => self.cpp("empty", ())?,
            "map" => Map::default().into(),
            _ => Dict::new().into(),
        };
        for turn in turns {
            let other = turn.while_shared.then(|| (table.clone(), model.clone()));
            table = if turn.by_cpp {
                self.play_in_cpp(table, turn)
            } else {
                self.play_in_rust(table, turn)
            }?;

            model.retain(|_| !turn.clear_first);
            let mut overwritten_by_cpp = Vec::new();
            for &(key, value) in &turn.edits {
                match (model.iter().position(|entry| entry.0 == key), value) {
                    (Some(at), Some(value)) => {
                        model[at].1 = value;
                        overwritten_by_cpp.extend(turn.by_cpp.then_some(key));
                    }
                    (Some(at), None) => _ = model.remove(at),
                    (None, value) => model.extend(value.map(|value| (key, value))),
                }
            }

            // C++ may move a key that it overwrites. All others keep their order of insertion.
            let order = self.check(&table, &model)?;
            let stays = |key: &usize| !overwritten_by_cpp.contains(key);
            let expected: Vec<usize> = model.iter().map(|entry| entry.0).filter(stays).collect();
            assert_eq!(Vec::from_iter(order.iter().copied().filter(stays)), expected);
            model.sort_by_cached_key(|entry| order.iter().position(|key| *key == entry.0));

            if let Some((other, before)) = other {
                self.check(&other, if self.kind == "map" { &before } else { &model })?;
            }
        }
        Ok(())
    }
}

fn play_games(kind: &'static str, releases: &[&str]) {
    for (seed, release) in (1..).zip(releases) {
        let Some(plugin) = interop_plugin(release) else { return };
        let game = Game { plugin, kind, keys: keys() };
        let cases = std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap());
        let rng_seed = RngSeed::Fixed(seed);
        let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config)
            .run(&games(), |(starts_in_cpp, turns)| Ok(game.play(starts_in_cpp, &turns)?));
        outcome.unwrap_or_else(|failure| panic!("with the headers of {release}: {failure}"));
    }
}

#[test]
fn rust_and_cpp_change_one_map_in_turn() {
    play_games("map", &RELEASES);
}

#[test]
fn rust_and_cpp_change_one_dict_in_turn() {
    play_games("dict", &RELEASES[2..]);
}

#[test]
fn key_hooks_in_c_work_in_the_form_of_each_release() {
    for release in ["0.1.12", "0.1.16"] {
        let Some(headers) = opdock_testkit::prerequisite(&format!("headers/{release}")) else {
            return;
        };
        let flags = [format!("-I{}", headers.display()), format!("-DKEY=\"keyed.{release}\"")];
        let path =
            opdock_testkit::cached_plugin("tests/fixtures/keyed.cc", &[&flags[0], &flags[1]]);
        // SAFETY: the plugin is ours.
        let make = unsafe { opdock::Module::load(path) }.unwrap().function("make_key").unwrap();
        // The hashes include the tags of an integer and of an error.
        let entries = (-2..100).map(|number| (make.call((number,)).unwrap(), number.into()));
        let map = Map::from_entries(entries).unwrap();
        for number in -5..105 {
            let found =
                map.get(make.call((number,)).unwrap()).unwrap().map(|found| found.get().unwrap());
            assert_eq!(found, (-2..100).contains(&number).then_some(number), "{release}");
        }
    }
}
