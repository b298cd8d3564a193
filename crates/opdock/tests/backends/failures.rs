use crate::{TOY_FILE, Toy, create};
use opdock::backends::{Code, Launch};
use opdock::{DType, Function, Tensor, TensorViewMut, registry};
use opdock_testkit::{assert_fails, native_plugin, scratch};

#[test]
fn bad_configs_say_what_is_wrong() {
    for (config, reason) in [
        ("cpu:thraeds=4", "unknown option `thraeds`; the options are `device`, `threads`, `isa`"),
        ("cpu:threads=0", "bad option `threads=0`"),
        ("cpu:threads", "needs a value"),
        ("cpu:threads=1,threads=2", "given twice"),
        ("cpu:1", "there is no device 1"),
        ("cpu:-1", "bad option `device=-1`"),
        ("auto:0", "takes no options"),
        ("../cpu", "not a backend's name"),
        ("", "not a backend's name"),
    ] {
        assert_fails(create(config), &[reason]);
    }
}

#[test]
fn an_unknown_name_gives_the_folders_and_the_names() {
    let toy = Toy::build(&[]);
    let program = std::env::current_exe().unwrap();
    let folders = [toy.0.path(), program.parent().unwrap()].map(|path| path.to_str().unwrap());
    let parts = ["libopdock_toy_chp_backend.so", "did you mean `toy_chip`", "`cpu`", "/lib"];
    assert_fails(toy.create("toy_chp"), &[&parts[..], &folders].concat());
    assert_fails(toy.create("toy_chip:fast"), &["unknown option `fast`"]);

    let renamed = toy.0.path().join("libopdock_other_backend.so");
    std::fs::copy(toy.0.path().join(TOY_FILE), renamed).unwrap();
    assert_fails(toy.create("other"), &["has no function `opdock_backend_other`"]);
}

#[test]
fn a_newer_interface_is_refused_and_its_table_is_freed() {
    let toy = Toy::build(&["-DVERSION=2"]);
    assert_fails(toy.create("toy_chip"), &[TOY_FILE, "needs version 2", "has version 1"]);
    assert_eq!(toy.counter("live_methods"), 0);
}

#[test]
fn a_missing_dependency_is_named_and_can_be_supplied_later() {
    let folder = scratch();
    let (driver, path) = (folder.path().join("libtoy_driver.so"), folder.path().display());
    let build_driver = || native_plugin("tests/fixtures/backends/toy_driver.c", &driver, &[]);
    build_driver();
    let (search, rpath) = (format!("-L{path}"), format!("-Wl,-rpath,{path}"));
    let toy = Toy::build(&["-DNEEDS_DRIVER", &search, &rpath, "-ltoy_driver"]);
    std::fs::remove_file(&driver).unwrap();
    assert_fails(toy.create("toy_chip"), &[TOY_FILE, "libtoy_driver.so", "searched", "available"]);
    assert!(!toy.is_mapped());
    build_driver();
    toy.create("toy_chip").unwrap();
}

#[test]
fn running_out_of_device_memory_leaks_nothing() {
    let toy = Toy::build(&[]);
    let backend = toy.create("toy_chip").unwrap();
    let in_use = || backend.info().unwrap().get::<usize>("bytes_in_use").unwrap();
    let held = backend.zeros(DType::U8, &[12 << 20]).unwrap();
    let parts = ["cannot allocate uint8[12582912] on ext_dev:0", "out of device memory"];
    assert_fails(backend.upload(&held), &parts);
    assert_fails(backend.zeros(DType::F32, &[usize::MAX, 2]), &["too large"]);
    assert_eq!(in_use(), 12 << 20);
    drop(held);
    assert_eq!(in_use(), 0);
}

#[test]
fn a_tensor_keeps_its_backend_alive_and_belongs_to_no_other() {
    let toy = Toy::build(&[]);
    let tensor = toy.create("toy_chip").unwrap().zeros(DType::F32, &[3]).unwrap();
    let parts = ["float32[3] on ext_dev:0 is on the wrong device", "drives cpu:0"];
    assert_fails(create("cpu").unwrap().upload(&tensor), &parts);
    assert_ne!(toy.counter("live_methods"), 0);
    drop(tensor);
    assert_eq!(toy.counter("live_methods"), 0);
}

#[test]
fn a_copy_cannot_put_a_bad_byte_in_a_slice_of_bools() {
    let mut bad = Tensor::zeros::<bool>(&[1]).unwrap();
    bad.as_mut_bytes().unwrap()[0] = 2;
    let toy = Toy::build(&[]).create("toy_chip").unwrap();
    let on_device = toy.upload(&bad).unwrap();
    for (backend, source) in [(create("cpu").unwrap(), bad), (toy, on_device)] {
        let copy = Function::new(move |mut to: TensorViewMut<'_>| backend.copy(&source, &mut to));
        let mut flags = [false];
        let mut target = TensorViewMut::from_slice(&mut flags, &[1]).unwrap();
        assert_fails(copy.call((&mut target,)), &["neither 0 nor 1"]);
    }
}

#[test]
fn a_device_is_served_only_by_a_backend_that_opened_it() {
    Toy::build(&["-DKIND=kDLHexagon"]).create("toy_chip").unwrap();
    let allocate = registry::get("opdock.allocate.hexagon").unwrap();
    allocate.call(([1], DType::U8, "hexagon")).unwrap();
    assert_fails(allocate.call(([1], DType::U8, "cuda")), &["the backend opened hexagon:0"]);
}

#[test]
fn code_needs_a_backend_that_loads_its_format() {
    // The first backend of a kind serves it, so this one has a kind of its own.
    let backend = Toy::build(&["-DKIND=kDLMAIA"]).create("toy_chip").unwrap();
    // SAFETY: the code is never loaded.
    let launch =
        |device| unsafe { Code::new("cl", b"").launch(device, "k", Launch::new(1, 1), &[]) };
    assert_fails(launch(backend.device()), &["maia:0 cannot load `cl` code"]);
    assert_fails(launch("metal".parse().unwrap()), &["no backend serves metal:0"]);
}

#[test]
fn a_transfer_puts_no_other_byte_in_a_slice_of_bools() -> opdock::Result<()> {
    let (mut host, mut flags) = (Tensor::zeros_of(DType::BOOL, &[1])?, [false]);
    host.as_mut_bytes()?[0] = 2;
    let cpu = create("cpu")?;
    let upload = move |mut to: TensorViewMut| cpu.start_upload(host.clone(), &mut to).map(drop);
    let mut target = TensorViewMut::from_slice(&mut flags, &[1])?;
    assert_fails(Function::new(upload).call((&mut target,)), &["neither 0 nor 1"]);
    Ok(())
}
