//! What a failed load says about missing libraries, symbols and versions.

use crate::support::*;
use opdock::LoadOptions;
use opdock_testkit::assert_fails;
use std::fs;

#[test]
fn every_missing_library_is_listed() {
    let builds = Builds::new("lost");
    let libraries = ["liblost_a.so", "liblost_b.so"];
    let paths = libraries.map(|name| builds.compile("support.c", name, &["FUNCTION=unused"]));
    let plugin = builds.build("plugin.so", &["-Wl,--no-as-needed", "-llost_a", "-llost_b"]);
    paths.iter().for_each(|path| fs::remove_file(path).unwrap());
    let parts = ["missing library: liblost_a.so", "missing library: liblost_b.so"];
    assert_fails(load(&plugin), &parts);
    assert_fails(load_with(LoadOptions::new().private_copy(true), &plugin), &parts);
}

#[test]
fn every_missing_symbol_is_listed_and_lazy_binding_loads_anyway() {
    let plugin = Builds::new("lazy");
    let path = plugin.compile("underlinked.cc", "plugin.so", &["-Wl,-z,lazy"]);
    let symbols = if cfg!(feature = "cxx") {
        ["absent_helper", "maths::scale(float*, long)", "int maths::largest<int>(int const*)"]
    } else {
        ["absent_helper", "_ZN5maths5scaleEPfl", "_ZN5maths7largestIiEET_PKS1_"]
    };
    for symbol in symbols {
        assert_fails(load(&path), &[&format!("missing symbol: {symbol}"), "OPDOCK_LAZY=1"]);
    }
    let module = load_with(LoadOptions::new().lazy(true), &path).unwrap();
    assert_eq!(module.function("sound").unwrap().call_as::<i64>(()).unwrap(), 1);
}

#[test]
fn the_environment_can_ask_for_lazy_binding() {
    alone(&[("OPDOCK_LAZY", "1")], || {
        let builds = Builds::new("lazy");
        load(builds.compile("underlinked.cc", "plugin.so", &["-Wl,-z,lazy"])).unwrap();
    });
}

#[test]
fn a_system_that_is_too_old_is_explained() {
    let builds = Builds::new("old");
    let whole = fs::read(builds.compile("statics.cc", "whole.so", &["VERSION=1"])).unwrap();
    let cases = [
        ("GLIBC_2.", "GLIBC_9.", "C library (glibc) is too old"),
        ("GLIBCXX_3.", "GLIBCXX_9.", "C++ library (libstdc++) is too old"),
    ];
    for (here, future, explanation) in cases {
        fs::write(builds.path(future), patched(&whole, here, future)).unwrap();
        assert_fails(load(builds.path(future)), &[explanation, &format!("lacks {future}")]);
    }
}

#[test]
fn a_name_that_demangles_to_gigabytes_is_shown_as_it_is() {
    // Each parameter is a function that takes the previous one twice.
    let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
    let doubling: String = digits.map(|digit| format!("FvS{digit}_S{digit}_E")).collect();
    let name = format!("_Z1fPiPd{doubling}");
    let builds = Builds::new("doubling");
    let flags = ["VERSION=support_version()", &format!("support_version={name}")];
    assert_fails(
        load(builds.build("plugin.so", &flags)),
        &[&format!("missing symbol: {}", &name[..100])],
    );
}
