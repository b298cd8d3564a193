//! Runs an op on the arrays of a `.npz` file, which are named as its inputs, and saves its outputs.
//! If the file has a `grad_y` for an output `y`, each input's gradient is saved too.

use candle_core::{Tensor, Var};
use std::collections::HashMap;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [plugin, name, files @ ..] = &words[..] else {
        return Err("usage: run PLUGIN OP [INPUTS.npz RESULTS.npz]...".into());
    };
    // SAFETY: whoever names a plugin trusts it.
    let op = unsafe { opdock::plugins::install(plugin) }?.op(name)?;
    for [inputs, results] in files.as_chunks().0 {
        let arrays = Tensor::read_npz(inputs)?.into_iter();
        let variables = arrays.map(|(name, array)| Ok((name, Var::from_tensor(&array)?)));
        let variables: HashMap<String, Var> = variables.collect::<candle_core::Result<_>>()?;
        let inputs = variables.iter().filter(|(name, _)| op.schema().position(name).is_some());

        let call = inputs
            .clone()
            .fold(opdock_candle::invoke(&op), |call, (name, input)| call.named(name, input));
        let mut saved = Vec::new();
        for (param, output) in op.schema().outputs().iter().zip(call.outputs()?) {
            let Some(output) = output else { continue };
            if let Some(gradient) = variables.get(&format!("grad_{}", param.name)) {
                let found = output.mul(&gradient.detach())?.sum_all()?.backward()?;
                let named = |(name, input): (_, &Var)| {
                    Some((format!("grad_{name}"), found.get(input)?.clone()))
                };
                saved.extend(inputs.clone().filter_map(named));
            }
            saved.push((param.name.clone(), output));
        }
        Tensor::write_npz(&saved, results)?;
    }
    Ok(())
}
