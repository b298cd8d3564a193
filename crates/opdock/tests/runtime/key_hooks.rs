//! Keys whose hash and equality hooks use the dict that they are in.

use crate::support::Witness;
use opdock::types::Attribute;
use opdock::{Dict, Function, Object, ObjectType, Ref, Result, Value, ensure};
use opdock_testkit::assert_fails;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Once};

/// Equal to any other of its number. Many share a hash.
#[derive(Object)]
#[object(key = "key_hooks.Key")]
struct Key {
    number: i64,
    /// Runs in both hooks.
    meddle: Function,
}

fn key(number: i64, meddle: &Function) -> Value {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        let hash = Function::new(|key: &Key| key.meddle.call(()).map(|_| key.number % 7));
        let equal =
            Function::new(|a: &Key, b: &Key| a.meddle.call(()).map(|_| a.number == b.number));
        for (name, hook) in [("__any_hash__", hash), ("__any_equal__", equal)] {
            // SAFETY: each is the function that its attribute stands for.
            unsafe { Attribute::new(name).set(Key::type_index().unwrap(), &hook.into()) }.unwrap();
        }
    });
    Ref::new(Key { number, meddle: meddle.clone() }).unwrap().into()
}

/// A dict, and a function that does something to it without keeping it alive.
fn dict_and(meddle: impl Fn(&Dict) -> Result<()> + Send + Sync + 'static) -> (Dict, Function) {
    let dict = Dict::new();
    let weak = dict.as_object().downgrade();
    (dict, Function::new(move || meddle(&Value::from(weak.upgrade()).get()?)))
}

fn fill_and_check(dict: &Dict, meddle: &Function) -> Result<()> {
    (0..40).try_for_each(|number| dict.insert(key(number, meddle), number).map(drop))?;
    for number in 0..40 {
        let found = dict.get(key(number, meddle))?;
        assert_eq!(found.map(|found| found.get()).transpose()?, Some(number));
        assert!(dict.remove(key(number, meddle))?.is_some());
        assert!(dict.get(key(number, meddle))?.is_none());
    }
    Ok(())
}

#[test]
fn a_hook_may_read_its_dict() -> Result<()> {
    let (dict, meddle) = dict_and(|dict| dict.get(dict.to_vec().len()).map(drop));
    fill_and_check(&dict, &meddle)
}

#[test]
fn a_hook_may_change_its_dict() -> Result<()> {
    let count = AtomicI64::new(0);
    let (dict, meddle) = dict_and(move |dict| {
        let count = count.fetch_add(1, Relaxed);
        dict.remove(count - 30)?;
        dict.insert(count, "a string long enough for the heap").map(drop)
    });
    fill_and_check(&dict, &meddle)?;
    for (key, _) in dict.to_vec() {
        assert!(dict.get(key.get::<i64>()?)?.is_some());
    }
    Ok(())
}

#[test]
fn a_hook_may_wait_for_a_thread_that_uses_its_dict() -> Result<()> {
    let (dict, meddle) = dict_and(|dict| {
        std::thread::scope(|scope| scope.spawn(|| dict.insert("other", 1)).join().unwrap())
            .map(drop)
    });
    dict.insert(key(1, &meddle), 1)?;
    assert!(dict.insert(key(1, &meddle), 2)?.is_some());
    assert_eq!(dict.len(), 2);
    Ok(())
}

#[test]
fn threads_that_race_to_add_equal_keys_add_each_once() {
    let (dict, meddle) = dict_and(|_| {
        std::thread::yield_now();
        Ok(())
    });
    let start = Barrier::new(3);
    let add = || {
        start.wait();
        (0..30).for_each(|number| _ = dict.insert(key(number, &meddle), ()).unwrap());
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(add)));
    assert_eq!(dict.len(), 30);
}

#[test]
fn a_hook_that_looks_up_its_own_key_is_an_error() -> Result<()> {
    let (dict, meddle) = dict_and(|dict| {
        let stored: Ref<Key> = dict.to_vec()[0].0.get()?;
        dict.get(key(0, &stored.meddle)).map(drop)
    });
    dict.insert(key(1, &meddle), ())?;
    assert_fails(dict.get(key(2, &meddle)), &["look up its own key"]);
    Ok(())
}

#[test]
fn a_hook_that_fails_leaves_the_dict_as_it_was() -> Result<()> {
    let is_broken = Arc::new(AtomicBool::new(false));
    let broken = is_broken.clone();
    let (dict, meddle) = dict_and(move |_| {
        ensure!(!broken.load(Relaxed), KeyError, "broken");
        Ok(())
    });
    (0..4).try_for_each(|number| dict.insert(key(number, &meddle), number).map(drop))?;
    is_broken.store(true, Relaxed);
    assert_fails(dict.insert("one more, for which it must grow", ()), &["broken"]);
    is_broken.store(false, Relaxed);
    assert_eq!((dict.len(), dict.get(key(3, &meddle))?.is_some()), (4, true));
    Ok(())
}

#[test]
fn the_deleter_of_a_refused_value_may_use_the_dict() -> Result<()> {
    struct Meddler(Dict, Witness);
    impl Drop for Meddler {
        fn drop(&mut self) {
            assert!(self.0.len() == 1 && self.1.is_held());
        }
    }
    let (dict, failing) = dict_and(|_| Err("broken".into()));
    let witness = Witness::default();
    let meddler = Meddler(dict.clone(), witness.clone());
    dict.insert(key(1, &failing), ())?;
    let value = Function::new(move || size_of_val(&meddler));
    assert_fails(dict.insert(key(2, &failing), value), &["broken"]);
    assert!(!witness.is_held());
    Ok(())
}
