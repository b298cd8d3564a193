//! Deep copies.

use crate::classes::Enum;
use crate::depth::deeper;
use crate::node::{Node, container, contents, is_same, shallow_copy};
use foldhash::HashMap;
use opdock_core::internal::{try_collect, try_push};
use opdock_core::{Dict, List, Object, Result, Value};

/// Copies a value and all that it reaches. Shared parts stay shared, and cycles stay cycles.
///
/// Text, numbers, shapes and enum members are kept as they are. Fails for an object whose type
/// cannot be copied, such as a function or a tensor, or if containers nest too deeply.
pub fn deep_copy(value: &Value) -> Result<Value> {
    let mut copier = Copier::default();
    let root = copier.copy(value)?;
    while let Some(record) = copier.unfinished.pop() {
        for field in record.type_info()?.fields() {
            let value = field.get(&record)?;
            let copy = copier.copy(&value)?;
            if !is_same(&copy, &value) {
                // SAFETY: only other copies refer to the record, and the caller has none yet.
                unsafe { field.set(&record, &copy) }?;
            }
        }
    }
    Ok(root)
}

#[derive(Default)]
struct Copier {
    copies: HashMap<Object, Value>,
    /// Copies whose fields still refer to originals. Their fields are set last, so that a setter
    /// never sees a container that is half filled.
    unfinished: Vec<Object>,
}

impl Copier {
    fn copy(&mut self, value: &Value) -> Result<Value> {
        let node = Node::of(value);
        let copyable =
            node.branch().or(value.as_object().filter(|_| matches!(node, Node::Tensor(_))));
        let Some(object) = copyable.filter(|object| !Enum::includes(object)) else {
            return value.try_clone();
        };
        if let Some(copy) = self.copies.get(object) {
            return Ok(copy.clone());
        }
        if let Node::Sequence(_) | Node::Mapping(_) = node {
            return deeper(|| self.copy_container(value, object));
        }
        let copy = shallow_copy(object)?;
        try_push(&mut self.unfinished, copy.clone())?;
        self.remember(object, copy.into())
    }

    /// Records the copy of `original` and returns it, or an earlier one that a cycle has made.
    fn remember(&mut self, original: &Object, copy: Value) -> Result<Value> {
        self.copies.try_reserve(1)?;
        Ok(self.copies.entry(original.clone()).or_insert(copy).clone())
    }

    fn copy_contents(&mut self, original: &Value) -> Result<Vec<Value>> {
        try_collect(contents(original)?.iter().map(|part| self.copy(part)))
    }

    /// A list or a dict is recorded before its contents are copied, as they may lead back to it.
    fn copy_container(&mut self, original: &Value, object: &Object) -> Result<Value> {
        if original.downcast_ref::<List>().is_some() {
            let list = List::try_from_items([])?;
            self.remember(object, list.clone().into())?;
            list.splice(.., self.copy_contents(original)?)?;
            return Ok(list.into());
        }
        if original.downcast_ref::<Dict>().is_some() {
            let dict = Dict::from_entries([])?;
            self.remember(object, dict.clone().into())?;
            for [key, value] in self.copy_contents(original)?.as_chunks().0 {
                dict.insert(key.clone(), value.clone())?;
            }
            return Ok(dict.into());
        }
        let copy = container(object.type_index(), self.copy_contents(original)?)?;
        self.remember(object, copy)
    }
}
