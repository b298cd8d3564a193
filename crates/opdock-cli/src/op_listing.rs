//! A manifest's ops, as `inspect` shows them.

use opdock::ops::schema::Param;
use opdock::ops::{FunctionName, Manifest, Target};
use serde::Serialize;
use std::fmt;

#[derive(Serialize)]
pub struct ListedOp {
    name: String,
    version: String,
    schema: String,
    doc: String,
    /// The inputs and outputs that are documented.
    params: Vec<(String, String)>,
    kernels: Vec<Kernel>,
    backward: Option<String>,
    pure: bool,
}

#[derive(Serialize)]
struct Kernel {
    target: String,
    when: Option<String>,
    function: String,
    library: Option<String>,
}

pub fn list(manifest: &Manifest) -> Vec<ListedOp> {
    let kernel = |(target, name): &(Target, FunctionName)| Kernel {
        target: target.place().to_string(),
        when: target.when.clone(),
        function: name.function.clone(),
        library: name.library.as_ref().map(|path| path.display().to_string()),
    };
    let documented = |it: &Param| (!it.doc.is_empty()).then(|| (it.name.clone(), it.doc.clone()));
    let ops = manifest.ops.iter().map(|op| ListedOp {
        name: format!("{}.{}", manifest.name, op.schema.name()),
        version: manifest.version.clone(),
        schema: op.schema.to_string(),
        doc: op.doc.clone(),
        params: op.schema.params().iter().filter_map(documented).collect(),
        kernels: op.kernels.iter().map(kernel).collect(),
        backward: op.backward.clone(),
        pure: op.is_pure(),
    });
    ops.collect()
}

/// One line for each function that the manifest names and its main library lacks.
pub fn missing_functions(manifest: &Manifest, exported: &[String]) -> Vec<String> {
    let mut problems = Vec::new();
    for op in &manifest.ops {
        let hooks =
            [&op.infer, &op.setup, &op.teardown, &op.before, &op.after].into_iter().flatten();
        let symbols = op.kernels.iter().map(|(_, symbol)| symbol).chain(hooks);
        let own = symbols.filter(|it| it.library.is_none()).map(|it| &it.function);
        let start = format!("the op `{}` needs the function", op.schema.name());
        let missing = own.filter(|function| !exported.contains(function));
        problems.extend(missing.map(|it| format!("{start} `{it}`, which is not exported")));
    }
    problems
}

impl fmt::Display for ListedOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plugin = self.name.split('.').next().unwrap_or_default();
        write!(f, "{plugin}.{}", self.schema)?;
        self.doc.lines().try_for_each(|line| write!(f, "\n    {line}"))?;
        self.params.iter().try_for_each(|(name, doc)| write!(f, "\n    {name}: {doc}"))?;
        let target = |Kernel { target, when, .. }: &Kernel| match when {
            Some(when) => format!("{target} when {when}"),
            None => target.clone(),
        };
        let targets: Vec<String> = self.kernels.iter().map(target).collect();
        write!(f, "\n    kernels: {}", targets.join(", "))?;
        if !self.pure {
            write!(f, "\n    pure: false")?;
        }
        self.backward.iter().try_for_each(|backward| write!(f, "\n    backward: {backward}"))
    }
}
