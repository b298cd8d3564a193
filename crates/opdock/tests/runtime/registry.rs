//! The global function registry.

use crate::support::{Witness, global};
use opdock::registry::{self, Global};
use opdock::{Function, Result};
use opdock_testkit::assert_fails;

#[test]
fn a_duplicate_is_refused_unless_it_replaces() -> Result<()> {
    registry::register("registry.answer", || 1)?;
    assert_fails(registry::register("registry.answer", || 2), &["registry.answer"]);
    let first = registry::get("registry.answer")?;
    Global::new("registry.answer", || 3).replace()?;
    assert_eq!((first.call_as::<i64>(())?, global::<i64>("registry.answer", ())?), (1, 3));
    Ok(())
}

#[test]
fn names_docs_and_metadata_come_and_go() -> Result<()> {
    let name = "registry.scale";
    Global::new(name, |_: &mut [f32], _: f64| ()).doc("Scales in place.").register()?;
    assert!(registry::names()?.iter().any(|known| known == name));
    assert_eq!(registry::doc(name)?.as_deref(), Some("Scales in place."));
    let metadata: serde_json::Value =
        serde_json::from_str(&registry::metadata(name)?.unwrap()).unwrap();
    assert_eq!(metadata["written_params"], serde_json::json!([0]));

    assert!(registry::remove(name)? && !registry::remove(name)?);
    assert!(registry::find(name).is_none() && registry::doc(name).is_err());
    assert!(registry::names()?.iter().all(|known| known != name));
    Ok(())
}

#[test]
fn a_misspelt_name_gets_the_nearest_one() {
    assert_fails(registry::get("ffi.ArraySise"), &["`ffi.ArraySise`", "`ffi.ArraySize`"]);
}

#[test]
fn a_function_is_released_as_soon_as_nobody_holds_it() -> Result<()> {
    let (replaced, removed) = (Witness::default(), Witness::default());
    Global::from_function("registry.held", replaced.function()).register()?;
    Global::from_function("registry.held", removed.function()).replace()?;
    assert!(!replaced.is_held());

    let function = registry::get("registry.held")?;
    registry::remove("registry.held")?;
    assert!(function.call_as::<bool>(())?);
    drop(function);
    assert!(!removed.is_held());
    Ok(())
}

#[test]
fn a_destructor_may_use_the_registry_from_another_thread() -> Result<()> {
    struct Farewell;
    impl Drop for Farewell {
        fn drop(&mut self) {
            let register = || registry::register("registry.farewell", || true);
            std::thread::spawn(register).join().unwrap().unwrap();
        }
    }
    let farewell = Farewell;
    registry::register("registry.leaving", move || size_of_val(&farewell))?;
    registry::remove("registry.leaving")?;
    assert!(global::<bool>("registry.farewell", ())?);
    Ok(())
}

#[test]
fn readers_always_find_a_name_that_writers_keep_replacing() -> Result<()> {
    let version = |n: i64| Global::from_function("registry.busy", Function::new(move || n));
    version(0).register()?;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for n in 1..=1000 {
                version(n).replace()?;
                registry::register(&format!("registry.filler.{n}"), || ())?;
            }
            (1..=1000).try_for_each(|n| registry::remove(&format!("registry.filler.{n}")).map(drop))
        });
        let mut newest = 0;
        while !writer.is_finished() {
            let seen = global("registry.busy", ())?;
            assert!(seen >= newest);
            newest = seen;
            std::thread::yield_now();
        }
        writer.join().unwrap()
    })?;
    assert_eq!(global::<i64>("registry.busy", ())?, 1000);
    Ok(())
}
