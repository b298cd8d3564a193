//! Writing a graph.

use super::inline_type;
use crate::classes::Enum;
use crate::depth::inside;
use crate::hooks;
use crate::node::{Node, contents, type_key};
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use opdock_core::internal::{try_collect, try_push, try_write};
use opdock_core::{Array, BigInt, Map, Object, Result, Value, ensure, fail};

/// The graph of all that `value` reaches, as a JSON value. Shared parts are written once.
///
/// `metadata` is stored beside it, unless that is `None`. Fails for a cycle, and for an object that
/// could not be made again.
pub fn to_json_graph(value: &Value, metadata: &Value) -> Result<Value> {
    let mut writer = Writer::default();
    let root = writer.position(value)?;
    let mut graph = Map::from_iter([("root_index", root), ("nodes", array(writer.nodes)?)]);
    if !metadata.is_none() {
        graph.insert("metadata", metadata.clone())?;
    }
    Ok(graph.into())
}

fn array(items: Vec<Value>) -> Result<Value> {
    Array::try_from_items(items.into_iter().map(Ok)).map(Value::from)
}

fn text(of: impl std::fmt::Display) -> Result<Value> {
    let mut text = String::new();
    try_write(&mut text, of)?;
    Value::try_string(text)
}

#[derive(Default)]
struct Writer {
    nodes: Vec<Value>,
    positions: Map,
}

impl Writer {
    /// Writes a value after its children, unless it is there already.
    fn position(&mut self, value: &Value) -> Result<Value> {
        if let Some(known) = self.positions.lookup(value)? {
            return Ok(known.clone());
        }
        let kind = ("type".into(), Value::try_string(type_key(value))?);
        let node = match value.is_none() {
            true => Map::from_entries([kind]),
            false => Map::from_entries([kind, ("data".into(), self.data(value)?)]),
        }?;
        let position = Value::from(self.nodes.len());
        try_push(&mut self.nodes, node.into())?;
        self.positions.insert(value.clone(), position.clone())?;
        Ok(position)
    }

    fn data(&mut self, value: &Value) -> Result<Value> {
        Ok(match Node::of(value) {
            Node::None | Node::Bool(_) | Node::Integer([_]) | Node::Float(_) | Node::String(_) => {
                value.clone()
            }
            Node::Integer(words) => text(BigInt::try_from_words(words)?)?,
            Node::Bytes(bytes) => text(Base64Display::new(bytes, &BASE64_STANDARD))?,
            Node::DType(dtype) => dtype.to_string().into(),
            Node::Device(device) => [device.kind(), device.index()].into(),
            Node::Shape(dims) => {
                Array::try_from_items(dims.iter().map(|dim| Ok((*dim).into())))?.into()
            }
            Node::Opaque => fail!(RuntimeError, "cannot serialize a `{}`", value.type_name()),
            Node::Sequence(object) | Node::Mapping(object) => {
                inside((&raw const *self).addr(), object, || {
                    array(try_collect(contents(value)?.iter().map(|part| self.position(part)))?)
                })?
            }
            Node::Tensor(_) | Node::Record(_) => self.record(&value.get()?)?,
        })
    }

    fn record(&mut self, object: &Object) -> Result<Value> {
        if let Some(hook) = hooks::TO_JSON.of(object)? {
            return hook.call((object,));
        }
        if Enum::includes(object) {
            return Enum::stored_form(object);
        }
        let info = object.type_info()?;
        let has_creator = info.raw_metadata().is_some_and(|metadata| metadata.creator.is_some());
        ensure!(
            has_creator || hooks::NEW.of(object)?.is_some(),
            TypeError,
            "cannot serialize a `{}`: its type has neither a creator nor `__data_to_json__`",
            info.key()
        );
        inside((&raw const *self).addr(), object, || {
            let mut fields = Map::try_with_capacity(info.fields().count())?;
            for field in info.fields() {
                let (value, is_inline) = (field.get(object)?, inline_type(field).is_some());
                let data = if is_inline { self.data(&value) } else { self.position(&value) };
                fields.insert(field.name(), data?)?;
            }
            Ok(fields.into())
        })
    }
}
