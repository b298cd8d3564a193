use super::table::{Key, Space, Table};

fn key(name: &str) -> Key {
    Key::new(Space::Global, name.as_bytes())
}

#[cfg(not(loom))]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn every_byte_of_a_name_counts(name in "[a-z]{1,40}") {
        let is_name = |other: &str| super::table::is_same(name.as_bytes(), other.as_bytes());
        let changed = |at: usize| format!("{}_{}", &name[..at], &name[at + 1..]);
        assert!(is_name(&name) && !is_name(&name[1..]));
        assert!(!(0..name.len()).any(|at| is_name(&changed(at))));
    }

    #[test]
    fn behaves_like_a_map(
        commits in proptest::collection::vec(
            proptest::collection::hash_map("[a-f]{0,2}", proptest::option::of(0..100), 0..8),
            0..60,
        )
    ) {
        let (table, mut model) = (Table::new(), std::collections::HashMap::new());
        for changes in commits {
            let mut old = table.write().commit(changes.iter().map(|(name, value)| (key(name), *value)));
            let mut expected: Vec<i32> =
                changes.into_iter().filter_map(|(name, value)| model.insert(name, value)?).collect();
            old.sort_unstable();
            expected.sort_unstable();
            assert_eq!(old, expected);
            for (name, value) in &model {
                assert_eq!(table.get(Space::Global, name.as_bytes(), |value| *value), *value);
                assert_eq!(table.get(Space::Type, name.as_bytes(), |value| *value), None);
            }
        }
    }
}

#[cfg(loom)]
mod interleavings {
    use super::*;
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;

    /// loom reports any access to the cell that is not ordered with its release.
    struct Tracked(UnsafeCell<u32>);

    // SAFETY: only `drop` writes, and loom checks that it races with no read.
    unsafe impl Sync for Tracked {}

    impl Drop for Tracked {
        fn drop(&mut self) {
            // SAFETY: `&mut self` is exclusive, and loom checks that no read races with this write.
            self.0.with_mut(|value| unsafe { *value = 0 });
        }
    }

    fn set(table: &Table<Tracked>, changes: &[(&str, Option<u32>)]) {
        let tracked = |value| Tracked(UnsafeCell::new(value));
        let old = table
            .write()
            .commit(changes.iter().map(|(name, value)| (key(name), value.map(tracked))));
        drop(old);
    }

    fn get(table: &Table<Tracked>, name: &str) -> Option<u32> {
        // SAFETY: only `drop` writes the cell, and loom checks that this does not race with it.
        table.get(Space::Global, name.as_bytes(), |tracked| {
            tracked.0.with(|value| unsafe { *value })
        })
    }

    fn race(write: fn(&Table<Tracked>), read: fn(&Table<Tracked>)) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let table = Arc::new(Table::new());
            set(&table, &[("a", Some(1))]);
            let shared = table.clone();
            let writer = loom::thread::spawn(move || write(&shared));
            read(&table);
            writer.join().unwrap();
        });
    }

    #[test]
    fn a_replaced_name_is_never_missing_or_freed() {
        race(
            |table| set(table, &[("a", Some(2))]),
            |table| assert!(matches!(get(table, "a"), Some(1 | 2))),
        );
    }

    #[test]
    fn a_removed_value_outlives_its_readers() {
        race(|table| set(table, &[("a", None)]), |table| assert_ne!(get(table, "a"), Some(0)));
    }

    #[test]
    fn a_commit_that_grows_the_table_appears_whole() {
        race(
            |table| set(table, &[("b", Some(2)), ("a", Some(2))]),
            |table| assert_ne!((get(table, "b"), get(table, "a")), (Some(2), Some(1))),
        );
    }
}
