//! A loaded extension, as the functions of its library's module.

use crate::Provider;
use crate::operator::{self, Operator};
use crate::registration::Recorded;
use opdock_core::internal::lock;
use opdock_core::{Function, ModuleKind, Result, ensure};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

/// The operators that one load has registered.
pub struct Extension {
    /// By their names in PyTorch, such as `aten::sort.stable`.
    pub(crate) operators: BTreeMap<String, Arc<Operator>>,
}

/// The oldest comes first.
static LOADED: Mutex<Vec<Weak<Extension>>> = Mutex::new(Vec::new());

fn qualified(namespace: &str, name: &str) -> String {
    if name.contains("::") { name.to_owned() } else { format!("{namespace}::{name}") }
}

fn find_loaded(name: &str) -> Option<Arc<Operator>> {
    lock(&LOADED).iter().rev().find_map(|it| it.upgrade()?.operators.get(name).cloned())
}

/// The operator that an extension calls: its own, or else the latest of that name.
pub(crate) fn find_operator(name: &str, overload: &str) -> Option<Arc<Operator>> {
    if name.starts_with("aten::") {
        return None;
    }
    let name = if overload.is_empty() { name.to_owned() } else { format!("{name}.{overload}") };
    let own = operator::running_extension().and_then(|it| it.operators.get(&name).cloned());
    own.or_else(|| find_loaded(&name))
}

impl Extension {
    pub(crate) fn new(provider: &'static Provider, recorded: Recorded) -> Result<Arc<Self>> {
        let mut operators = BTreeMap::new();
        for (namespace, schema) in &recorded.schemas {
            let (name, rest) = schema.split_at(schema.find('(').unwrap_or(schema.len()));
            let name = qualified(namespace, name.trim());
            ensure!(
                !operators.contains_key(&name),
                ValueError,
                "it defines the operator `{name}` twice"
            );
            operators.insert(name.clone(), Operator::new(provider, name, Some(rest)));
        }
        for (namespace, name, key, kernel) in &recorded.kernels {
            let name = qualified(namespace, name);
            let defined_earlier = |name: &String| {
                let earlier = find_loaded(name);
                let text = earlier.as_ref().and_then(|it| it.text.as_deref());
                Operator::new(provider, name.clone(), text)
            };
            operators.entry(name).or_insert_with_key(defined_earlier).add_kernel(key, *kernel);
        }
        let extension = Arc::new_cyclic(|own| {
            operators.values_mut().for_each(|it| it.extension = own.clone());
            Self { operators: operators.into_iter().map(|(name, it)| (name, it.into())).collect() }
        });
        lock(&LOADED).push(Arc::downgrade(&extension));
        Ok(extension)
    }
}

impl ModuleKind for Extension {
    fn kind(&self) -> &str {
        "library"
    }

    fn function(&self, name: &str) -> Result<Option<Function>> {
        let operator = self.operators.get(name).cloned();
        Ok(operator.map(|operator| Function::variadic(move |call| operator.call(call))))
    }

    fn function_names(&self) -> Vec<String> {
        self.operators.keys().cloned().collect()
    }

    fn doc(&self, name: &str) -> Result<Option<String>> {
        Ok(self.operators.get(name).map(|operator| operator.to_string()))
    }

    fn metadata(&self, name: &str) -> Result<Option<String>> {
        Ok(self.operators.get(name).and_then(|it| it.schema().ok()).map(|it| it.metadata()))
    }
}
