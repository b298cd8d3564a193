use crate::{TOY_FILE, Toy, create};
use opdock::backends::{self, Backend, DeviceInfo, Handle, Listed, Origin, conformance};
use opdock::{Device, Module, Result, TensorRef};
use opdock_testkit::{assert_fails, cached_plugin};
use std::ffi::c_void;
use std::sync::Barrier;

#[test]
fn cpu_conforms() {
    conformance::run(&create("cpu").unwrap()).unwrap();
}

#[test]
fn a_backend_in_c_is_found_on_disk_and_conforms() {
    let toy = Toy::build(&[]);
    let backend = toy.create("Toy_Chip:0").unwrap();
    assert_eq!(*backend.origin(), Origin::File(toy.0.path().join(TOY_FILE)));
    conformance::run(&backend).unwrap();
    assert_eq!(backend.info().unwrap().get("bytes_in_use"), Some(0));
    drop(backend);
    assert_eq!(toy.counter("live_methods"), 0);
}

/// It pretends to allocate and to copy.
struct Forgetful;

// SAFETY: nothing reads or writes its memory, which is not on the CPU.
unsafe impl Backend for Forgetful {
    fn device(&self) -> Device {
        "vpi".parse().unwrap()
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        Ok(vec![DeviceInfo::new(self.device(), "Forgetful").with("type", "cpu")])
    }

    fn allocate(&self, _bytes: usize) -> Result<*mut c_void> {
        Ok(std::ptr::dangling_mut())
    }

    unsafe fn free(&self, _data: *mut c_void, _bytes: usize) {}

    unsafe fn copy(&self, _from: &TensorRef, _to: &TensorRef) -> Result<()> {
        Ok(())
    }
}

#[test]
fn the_suite_fails_a_broken_backend() {
    let backend = Handle::new(|_| Ok(Forgetful), "").unwrap();
    assert_fails(conformance::run(&backend), &["come back unchanged", "out of memory"]);
}

fn origin_in(list: Vec<Listed>, name: &str) -> Origin {
    list.into_iter().find(|listed| listed.name == name).expect(name).origin
}

#[test]
fn a_registered_constructor_gets_all_after_the_first_colon() {
    backends::register("Echo_2", |options| Err::<Forgetful, _>(options.into())).unwrap();
    assert_fails(create("ECHO_2:a:B=c"), &["`ECHO_2:a:B=c`: a:B=c"]);
    assert_eq!(origin_in(backends::list(), "echo_2"), Origin::Registered);
    for taken in ["echo_2", "CPU", "auto"] {
        assert_fails(backends::register(taken, |_| Ok(Forgetful)), &["is taken"]);
    }
}

#[test]
fn a_backend_goes_with_the_load_that_registered_it() {
    use opdock::runtime::{Owner, transaction};
    let is_listed = || backends::list().iter().any(|listed| listed.name == "passing");
    let register = || backends::register("passing", |_| Ok(Forgetful));
    let failed = transaction(&Owner::new("one"), || register().and(Err::<(), _>("no".into())));
    assert_fails(failed, &["no"]);
    assert!(!is_listed());

    let owner = Owner::new("another");
    transaction(&owner, register).unwrap();
    assert!(is_listed());
    owner.retire().unwrap();
    assert!(!is_listed());
    assert_fails(opdock::registry::register("opdock.backend.name.forged", || ()), &["reserved"]);
}

#[test]
fn listing_loads_nothing_and_racing_threads_load_once() {
    let toy = Toy::build(&[]);
    let file = Origin::File(toy.0.path().join(TOY_FILE));
    assert_eq!(origin_in(toy.manager().list(), "toy_chip"), file);
    assert!(!toy.is_mapped());

    let start = Barrier::new(8);
    let all: Vec<_> = std::thread::scope(|scope| {
        let race = || (start.wait(), toy.create("toy_chip").unwrap()).1;
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(race)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(toy.is_mapped());
    assert_eq!(toy.counter("loads"), 1);
    assert_eq!(toy.counter("live_methods"), 5 * all.len() as i64, "one copy made them all");
}

#[test]
fn the_first_folder_wins() {
    let (first, second) = (Toy::build(&[]), Toy::build(&[]));
    // SAFETY: the backends are this project's.
    unsafe { first.manager().folder(second.0.path()).create("toy_chip") }.unwrap();
    assert!(first.is_mapped() && !second.is_mapped());
}

#[test]
fn auto_says_why_it_passed_over_each() {
    backends::register("absent", |_| Err::<Forgetful, _>("no card is fitted".into())).unwrap();
    backends::register("emulator", |_| Ok(Forgetful)).unwrap();
    let toy = Toy::build(&[]);
    // SAFETY: the backends are this project's.
    let choice = unsafe { toy.manager().auto() }.unwrap();
    let reason = |name: &str| &choice.passed_over.iter().find(|it| it.0 == name).unwrap().1;
    if choice.backend.name() == "cuda" {
        return assert_eq!(reason("toy_chip"), "`cuda` ranks higher");
    }
    assert_eq!(choice.backend.name(), "toy_chip");
    assert_eq!(reason("absent"), "no card is fitted");
    assert!(reason("emulator").contains("is this processor"));
    assert_eq!(reason("cpu"), "`toy_chip` ranks higher");
    assert_eq!(toy.create("AUTO").unwrap().name(), "toy_chip");
}

#[test]
fn threads_limits_parallel_launches_within_its_scope() {
    // SAFETY: the library is this project's.
    let library = unsafe { Module::load(cached_plugin("tests/fixtures/backends/tasks.c", &[])) };
    let kernel = library.unwrap().function("tasks").unwrap();
    let tasks = || kernel.call_as::<usize>(());
    let (one, all) = (create("cpu:threads=1").unwrap(), create("cpu").unwrap());
    let available = all.info().unwrap().get::<usize>("threads").unwrap();
    assert_eq!(one.info().unwrap().get("threads"), Some(1));
    let nested = one.scope(|| Ok([tasks()?, all.scope(tasks)?, tasks()?]));
    assert_eq!(nested.unwrap(), [1, available, 1]);
    assert_eq!(tasks().unwrap(), available);
}
