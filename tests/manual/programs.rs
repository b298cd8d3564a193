//! Runs each program in the manual in a process of its own, among the files that it names.

use opdock::{Result, Tensor, plugins};
use opdock_testkit::{is_own_process, prerequisite, rust_plugin, scratch};

include!(concat!(env!("OUT_DIR"), "/programs.rs"));

fn weights() -> Vec<u8> {
    let header = br#"{"bias":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#;
    let bias = [1f32, 2.0].map(f32::to_le_bytes).concat();
    [&header.len().to_le_bytes()[..], header, &bias].concat()
}

fn run(source: &str, main: fn() -> Result<()>) {
    let mut files = Vec::new();
    for name in source.split('"').filter(|part| part.ends_with(".so")) {
        let Some(file) = (match name {
            "kernels.so" => Some(rust_plugin("manual-examples")),
            "libnn.so" => Some(rust_plugin("nn-plugin")),
            _ => prerequisite(&format!("libs/{name}")),
        }) else {
            return;
        };
        files.push((name, file));
    }
    if is_own_process(&[]) {
        let folder = scratch();
        for (name, file) in files {
            std::fs::copy(file, folder.path().join(name)).unwrap();
        }
        std::env::set_current_dir(&folder).unwrap();
        std::fs::write("model.safetensors", weights()).unwrap();
        main().unwrap();
    }
}

#[test]
fn the_plugins_ops_run() -> Result<()> {
    // SAFETY: the plugin is the manual's.
    let plugin = unsafe { plugins::install(rust_plugin("manual-examples")) }?;
    let [add_one, rms_norm, scale] = &plugin.ops()?[..] else { panic!("the pages show three ops") };
    let x = Tensor::from_vec(vec![-2.0f32, 2.0], &[2])?;
    let weight = Tensor::from_vec(vec![1.0f32, 3.0], &[2])?;
    assert_eq!(add_one.call((&x,))?.get::<Tensor>()?.to_vec::<f32>()?, [-1.0, 3.0]);
    assert_eq!(scale.call((&x,))?.get::<Tensor>()?.to_vec::<f32>()?, [-4.0, 4.0]);
    assert_eq!(rms_norm.call((&x, &weight, 0.0))?.get::<Tensor>()?.to_vec::<f32>()?, [-1.0, 3.0]);
    Ok(())
}
