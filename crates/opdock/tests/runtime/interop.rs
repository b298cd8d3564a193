//! One C++ plugin, built against each release's headers, trades values with Rust both ways.

use crate::support::{RELEASES, Witness, global, interop_plugin, show};
use opdock::{
    Array, BigInt, Bytes, Error, Function, List, Map, Module, Object, Result, Shape, Tensor,
    TensorView, TensorViewMut, Value, error, registry,
};
use opdock_testkit::assert_fails;
use std::collections::{BTreeMap, HashMap};

/// Runs `check` on each build that exports the function `needed`, and returns how many do.
fn with_each_build(needed: &str, check: impl Fn(&Module, &str) -> Result<()>) -> Option<usize> {
    let mut count = 0;
    for release in RELEASES {
        let plugin = interop_plugin(release)?;
        if plugin.find_function(needed).unwrap().is_some() {
            println!("with the headers of {release}");
            check(&plugin, release).unwrap();
            count += 1;
        }
    }
    Some(count)
}

fn with_all_builds(check: impl Fn(&Module, &str) -> Result<()>) {
    assert!(with_each_build("greet", check).is_none_or(|count| count == RELEASES.len()));
}

#[test]
fn strings_and_bytes() {
    with_all_builds(|plugin, _| {
        for text in ["", "short", "7 bytes", "8 bytes!", "größer als\0acht 字"] {
            let greeting: String = plugin.function("greet")?.call_as((text,))?;
            assert_eq!(greeting, format!("hello, {text}"));
            let reversed: Bytes = plugin.function("reverse_bytes")?.call_as((Bytes::new(text),))?;
            assert!(reversed.iter().copied().eq(text.bytes().rev()));
        }
        Ok(())
    });
}

#[test]
fn arrays() {
    with_all_builds(|plugin, _| {
        for len in [0, 1, 1000] {
            let squares: Vec<i64> =
                plugin.function("squares")?.call_as((Vec::from_iter(0..len),))?;
            assert!(squares.into_iter().eq((0..len).map(|n| n * n)));
        }
        let edit = plugin.function("edit_array")?;
        let original = || Array::from_iter(["the first string", "the second string", "third"]);
        let expected = r#"["a string set by C++", "third", 7, 8]"#;
        assert_eq!(show(edit.call((Function::new(original),))?), expected);

        let kept = original();
        let shared = kept.clone();
        assert_eq!(show(edit.call((Function::new(move || shared.clone()),))?), expected);
        assert_eq!(show(kept), show(original()));
        Ok(())
    });
}

#[test]
fn small_and_large_maps() {
    with_all_builds(|plugin, _| {
        for len in [0, 1, 4, 5, 2000] {
            let name = |n: i64| format!("{n}{}", "k".repeat(n as usize % 19));
            let numbers: HashMap<String, i64> = (0..len).map(|n| (name(n), n)).collect();
            let names: Map = plugin.function("invert")?.call_as((numbers,))?;
            for n in 0..len {
                assert_eq!(names.get(n)?.unwrap().to_str()?, name(n));
            }
            assert!(names.get(len)?.is_none());
            assert_eq!(Value::from(names).get::<BTreeMap<i64, String>>()?.len(), len as usize);
        }
        Ok(())
    });
}

#[test]
fn a_key_passed_with_std_move_is_found() {
    with_all_builds(|plugin, _| {
        for others in [0, 100] {
            let key = Array::from_iter([1]);
            let mut map: Map = (0..others).map(|n| (n, n)).collect();
            map.insert(key.clone(), true)?;
            assert_eq!(plugin.function("count_moved_key")?.call_as::<i64>((map, key))?, 1);
        }
        Ok(())
    });
}

#[test]
fn tensors() {
    with_all_builds(|plugin, _| {
        let add_one = plugin.function("add_one")?;
        let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[4])?;
        let mut y = Tensor::zeros::<f32>(&[2])?;
        add_one.call((&x.as_strided(&[2], &[2], 0)?, &mut y))?;
        assert_eq!(y.as_slice::<f32>()?, [2.0, 4.0]);

        let mut borrowed = [0.0f32; 2];
        let mut view = TensorViewMut::from_slice(&mut borrowed, &[2])?;
        add_one.call((&TensorView::from_slice(&[5.0f32, 6.0], &[2])?, &mut view))?;
        assert_eq!(borrowed, [6.0, 7.0]);

        let theirs: Tensor = plugin.function("iota")?.call_as((Shape::new(&[2, 3]),))?;
        assert_eq!((theirs.shape(), theirs.as_slice()?), (&[2, 3][..], &[0, 1, 2, 3, 4, 5][..]));

        let same: Tensor = plugin.function("through_dlpack")?.call_as((&x,))?;
        assert_eq!(same.data_ptr(), x.data_ptr());
        drop(x);
        assert_eq!(same.as_slice::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
        Ok(())
    });
}

#[test]
fn callbacks() {
    with_all_builds(|plugin, release| {
        let witness = Witness::default();
        let held = witness.clone();
        let join = Function::new(move |n: i64, text: &str| (n, text.to_owned(), held.is_held()));
        let joined = plugin.function("apply")?.call((join, 3))?;
        assert_eq!(show(joined), r#"[3, "a literal of C++", true]"#);
        assert!(!witness.is_held());

        let add_five: Function = plugin.function("adder")?.call_as((5,))?;
        assert_eq!(add_five.call_as::<i64>((37,))?, 42);

        let name = format!("interop.negate.{release}");
        registry::register(&name, |n: i64| -n)?;
        assert_eq!(plugin.function("call_global")?.call_as::<i64>((&name, 4))?, -4);

        let name = format!("interop.greet.{release}");
        assert_eq!(global::<String>(&name, ("you",))?, "hello, you");
        assert_eq!(registry::doc(&name)?.as_deref(), Some("Says hello."));
        Ok(())
    });
}

#[test]
fn errors() {
    with_all_builds(|plugin, _| {
        // Old errors end where the cause would start, with text that is either inline or not.
        for message in ["short", "a message that is too long for any inline string"] {
            let theirs = plugin.function("fail")?.call((message,)).unwrap_err();
            assert_eq!((theirs.kind(), &*theirs.message()), ("IndexError", message));
            assert!(theirs.cause().is_none() && theirs.extra_context().is_none());
            assert!(theirs.backtrace().contains("interop.cc"), "{theirs:?}");
        }
        assert_eq!(plugin.function("greet")?.call((1,)).unwrap_err().kind(), "TypeError");

        let catch = plugin.function("catch_error")?;
        let failing = Function::new(|| Err::<(), _>(error!(KeyError, "from Rust")));
        assert_eq!(show(catch.call((failing,))?), r#"["KeyError", "from Rust"]"#);
        let panicking = Function::new::<fn() -> ()>(|| panic!("boom"));
        assert_eq!(
            show(catch.call((panicking,))?),
            r#"["RuntimeError", "Rust code panicked: boom"]"#
        );

        let chained = Function::new(|_: Value, _: &str| {
            Err::<(), _>(error!(KeyError, "outer").caused_by(Error::from("inner")))
        });
        let returned = plugin.function("apply")?.call((chained, ())).unwrap_err();
        assert_eq!(format!("{returned}, {}", returned.cause().unwrap()), "outer, inner");
        Ok(())
    });
}

#[test]
fn objects() {
    with_all_builds(|_, release| {
        let key = format!("interop.Counter.{release}");
        let mut counter = Object::construct(&key, ("a rather long name", 1))?;
        assert_eq!(counter.field("name")?.to_str()?, "a rather long name");
        counter.set_field("count", 40)?;
        assert_eq!(counter.call_method("plus", (2,))?.get::<i64>()?, 42);
        assert_eq!(counter.call_method("release", ())?.to_str()?, release);

        assert_fails(counter.set_field("name", "other"), &["name", "read-only"]);
        assert_fails(counter.set_field("count", "text"), &["count"]);
        assert_fails(counter.clone().set_field("count", 0), &["shared"]);
        assert_fails(counter.field("cont"), &["no field `cont`", "`count`"]);
        assert_fails(counter.call_method("plis", ()), &["no method `plis`", "`plus`"]);
        assert_fails(Object::construct(&key.replace("Counter", "Countr"), ()), &[&key]);

        let args = (&key, "name", "n", "count", 7);
        assert_fails(global::<Object>("ffi.MakeObjectFromPackedArgs", args), &["creation"]);

        let weak = counter.downgrade();
        drop(counter);
        assert!(weak.upgrade().is_none());
        Ok(())
    });
}

#[test]
fn lists() {
    let count = with_each_build("append", |plugin, _| {
        let list = List::from_iter(["the first of many"]);
        plugin.function("append")?.call((&list, 100))?;
        list.push("last");
        assert_eq!((list.len(), show(list.get(100))), (102, "99".to_owned()));

        // C++ converts an array to a list of its own, which Rust then outgrows.
        let theirs: List = plugin.function("append")?.call_as(([7], 2))?;
        theirs.splice(1..2, (10..14).map(Value::from).collect())?;
        assert_eq!(show(theirs), "[7, 10, 11, 12, 13, 1]");
        Ok(())
    });
    assert!(count.is_none_or(|count| count == 3));
}

#[test]
fn big_integers() {
    let count = with_each_build("multiply", |plugin, _| {
        let multiply = plugin.function("multiply")?;
        assert_eq!(multiply.call_as::<i128>((u64::MAX, -3))?, i128::from(u64::MAX) * -3);
        let square: BigInt = multiply.call_as((10_i128.pow(30), -(10_i128.pow(30))))?;
        assert_eq!(square.to_string(), format!("-1{}", "0".repeat(60)));
        Ok(())
    });
    assert!(count.is_none_or(|count| count == 1));
}
