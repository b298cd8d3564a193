use crate::{counting, floats};
use opdock::ops::{self, Isa, Op};
use opdock::plugins::{self, InstallOptions, Plugin};
use opdock::{Result, registry};
use opdock_testkit::{assert_fails, native_plugin, prerequisite, repo, rust_plugin, scratch};
use std::path::Path;

fn install_as(name: &str, path: impl AsRef<Path>) -> Result<Plugin> {
    // SAFETY: these are the tests' own plugins.
    unsafe { InstallOptions::new().name(name).install(path) }
}

fn write_manifest(path: &Path, version: &str, ops: &[(&str, &str)]) {
    let mut text = format!("format = 1\nname = 'm'\nversion = '{version}'\nlibrary = 'clamp.so'\n");
    for (schema, kernels) in ops {
        text += &format!("[[op]]\nschema = '{schema}'\nkernels = {{ {kernels} }}\n");
    }
    std::fs::write(path, text).unwrap();
}

fn clamp_to(high: u32) -> String {
    format!("clamp(x: float32[N], low: float = 0, high: float = {high}) -> (y: float32[N])")
}

#[test]
fn a_rust_plugins_ops_arrive_and_leave_with_it() {
    // SAFETY: this is the example plugin.
    let plugin = unsafe { plugins::install(rust_plugin("nn-plugin")) }.unwrap();
    let ops = plugin.ops().unwrap();
    assert_eq!(
        ops.iter().map(Op::name).collect::<Vec<_>>(),
        ["nn.matmul", "nn.rms_norm", "nn.rms_norm_backward", "nn.softmax"]
    );
    assert_eq!(ops[1].backward().unwrap().unwrap().id(), ops[2].id());
    assert!(ops[3].declaration().doc.starts_with("Turns each row"));

    plugins::uninstall("nn").unwrap();
    assert!(ops.iter().all(|op| ops::find(op.name()).is_none() && ops::find(op.id()).is_none()));
    assert_eq!(floats(ops[0].call((&counting(&[1, 3]), &counting(&[3, 1]), 2))), [10.0]);
}

#[test]
fn two_versions_sit_side_by_side_and_reload_apart() {
    let folder = scratch();
    native_plugin("examples/nn/clamp.c", folder.path().join("clamp.so"), &[]);
    let [old, new] = ["old.toml", "new.toml"].map(|name| folder.path().join(name));
    write_manifest(&old, "1.0.0", &[(&clamp_to(1), "cpu = 'clamp'")]);
    write_manifest(&new, "2.0.0", &[(&clamp_to(2), "cpu = 'clamp'")]);
    install_as("v1", &old).unwrap();
    assert_fails(install_as("v1", &new), &["the name `v1` is taken", "old.toml"]);
    let plugin = install_as("v2", &new).unwrap();
    let run = |name: &str| floats(ops::get(name).unwrap().call((&counting(&[4]),)))[3];
    assert_eq!([run("v1.clamp"), run("v2.clamp")], [1.0, 2.0]);

    let before = ops::get("v2.clamp").unwrap().id();
    write_manifest(
        &new,
        "2.1.0",
        &[(&clamp_to(3), "cpu = 'clamp'"), ("g(x: T) -> ()", "cpu = 'clmap'")],
    );
    // SAFETY: this is the test's own plugin.
    let reload = || unsafe { plugin.reload() };
    assert_fails(reload(), &["op `g`", "did you mean `clamp`"]);
    assert_eq!((ops::get("v2.clamp").unwrap().id(), run("v2.clamp")), (before, 2.0));

    write_manifest(&new, "2.1.0", &[(&clamp_to(3), "cpu = 'clamp'")]);
    reload().unwrap();
    assert_eq!([run("v1.clamp"), run("v2.clamp")], [1.0, 3.0]);
    assert!(ops::find(before).is_none());
    assert_eq!(plugin.version().unwrap().as_deref(), Some("2.1.0"));
}

#[test]
fn a_build_for_another_processor_is_never_loaded() {
    let folder = scratch();
    native_plugin("examples/nn/clamp.c", folder.path().join("clamp.so"), &[]);
    let manifest = folder.path().join("m.toml");
    let with_missing_build = |isa: Isa| {
        let kernels =
            format!("cpu = 'clamp', 'cpu:{isa}' = {{ library = 'absent.so', function = 'clamp' }}");
        write_manifest(&manifest, "1.0.0", &[(&clamp_to(1), &kernels)]);
        install_as("builds", &manifest)
    };
    let (supported, unsupported): (Vec<Isa>, _) =
        [Isa::Neon, Isa::Avx2].into_iter().partition(|isa| isa.is_supported());
    for isa in supported {
        assert_fails(with_missing_build(isa), &["absent.so"]);
        assert!(ops::find("builds.clamp").is_none());
    }
    let plugin = with_missing_build(unsupported[0]).unwrap();
    assert_eq!(floats(plugin.op("clamp").unwrap().call((&counting(&[3]),))), [0.0, 1.0, 1.0]);
}

#[test]
fn a_compiled_kernel_that_calls_back_is_an_op() {
    let Some(library) = prerequisite("libs/cpu.so") else { return };
    let folder = scratch();
    std::fs::copy(library, folder.path().join("cpu.so")).unwrap();
    std::fs::copy(repo("tests/fixtures/ops/demo.toml"), folder.path().join("demo.toml")).unwrap();
    registry::register("demo.callback", |a: &[f32], c: &mut [f32]| {
        c.iter_mut().zip(a).for_each(|(c, a)| *c = -a)
    })
    .unwrap();
    let plugin = install_as("demo", folder.path().join("demo.toml")).unwrap();
    assert_eq!(
        floats(plugin.op("via_callback").unwrap().call((&counting(&[3]),))),
        [0.0, -1.0, -2.0]
    );

    // These kernels use aligned vector instructions, and the manifest does not say so.
    let numbers = counting(&[1001]);
    let misaligned =
        opdock::TensorView::from_slice(&numbers.as_slice::<f32>().unwrap()[1..], &[1000]).unwrap();
    assert_eq!(floats(plugin.op("add_one").unwrap().call((&misaligned,)))[999], 1001.0);
    assert_eq!(floats(plugin.op("double_rev").unwrap().call((&misaligned,)))[0], 2000.0);
}
