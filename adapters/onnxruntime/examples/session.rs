//! Runs a model that takes and gives one vector, on ONNX Runtime with this adapter's library.

use ort::session::Session;
use ort::value::Tensor;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [runtime, adapter, plugins, model, numbers @ ..] = &words[..] else {
        return Err(
            "usage: session libonnxruntime.so libopdock_onnxruntime.so PLUGINS MODEL NUMBER..."
                .into(),
        );
    };
    let environment = ort::init_from(runtime)?.build()?;
    let mut session = Session::builder(&environment)?
        .with_config_entry("opdock.plugins", plugins)?
        .with_operator_library(adapter)?
        .commit_from_file(model)?;

    let numbers = numbers.iter().map(|it| it.parse()).collect::<Result<Vec<f64>, _>>()?;
    let outputs = session.run(ort::inputs![Tensor::from_array(([numbers.len()], numbers))?])?;
    println!("{:?}", outputs[0].try_extract_tensor::<f64>()?.1);
    Ok(())
}
