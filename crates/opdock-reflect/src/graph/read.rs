//! Reading a graph.

use super::inline_type;
use crate::classes::{Enum, construct};
use crate::depth::deeper;
use crate::hooks;
use crate::node::container;
use base64::prelude::{BASE64_STANDARD, Engine};
use opdock_core::abi::*;
use opdock_core::internal::try_collect;
use opdock_core::types::TypeInfo;
use opdock_core::{
    Array, BigInt, Bytes, Context, DType, Device, Error, FromValue, Map, Result, Shape, Value,
    error, fail,
};
use std::fmt::Display;

/// The value that [`to_json_graph`](crate::to_json_graph) wrote. Its types must be registered.
///
/// A field that the graph lacks takes its default, and one that the type lacks is ignored.
pub fn from_json_graph(graph: &Value) -> Result<Value> {
    let graph: Map = graph.get().map_err(invalid)?;
    let nodes: Array = member(&graph, "nodes")?;
    let states = try_collect(nodes.iter().map(|_| Ok(State::Unread)))?;
    Reader { nodes: &nodes, states }.node_at(&member(&graph, "root_index")?)
}

fn invalid(problem: impl Display) -> Error {
    error!(ValueError, "invalid JSON object graph: {problem}")
}

fn member<T: FromValue>(object: &Map, name: &str) -> Result<T> {
    let member = object.get(name)?.ok_or_else(|| invalid(format_args!("`{name}` is missing")))?;
    member.get().map_err(|error| invalid(format_args!("`{name}`: {error}")))
}

fn big_integer(digits: &str) -> Result<BigInt> {
    let integer: num_bigint::BigInt = digits.parse().map_err(invalid)?;
    BigInt::from_signed_bytes(&integer.to_signed_bytes_le())
}

fn decode_bytes(text: &str) -> Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(base64::decoded_len_estimate(text.len()))?;
    BASE64_STANDARD.decode_vec(text, &mut bytes).map_err(invalid)?;
    Bytes::try_new(bytes)
}

enum State {
    Unread,
    Reading,
    Read(Value),
}

struct Reader<'a> {
    nodes: &'a [Value],
    states: Vec<State>,
}

impl Reader<'_> {
    fn node_at(&mut self, position: &Value) -> Result<Value> {
        let position: i64 = position.get()?;
        let at = usize::try_from(position).unwrap_or(usize::MAX);
        match self.states.get(at) {
            None => return Err(invalid(format_args!("there is no node {position}"))),
            Some(State::Reading) => return Err(invalid(format_args!("node {at} contains itself"))),
            Some(State::Read(value)) => return Ok(value.clone()),
            Some(State::Unread) => self.states[at] = State::Reading,
        }
        let node: Map =
            self.nodes[at].get().map_err(|error| invalid(format_args!("node {at}: {error}")))?;
        let info = TypeInfo::get(member::<Value>(&node, "type")?.to_str().map_err(invalid)?)?;
        let value = match info.index() == kTVMFFINone {
            true => Value::NONE,
            false => deeper(|| self.decode(info, &member(&node, "data")?))?,
        };
        self.states[at] = State::Read(value.clone());
        Ok(value)
    }

    #[allow(non_upper_case_globals, reason = "C names")]
    fn decode(&mut self, info: TypeInfo, data: &Value) -> Result<Value> {
        if let Some(plain) =
            plain(info.index(), data).context(|| format!("a node of type `{info:?}`"))?
        {
            return Ok(plain);
        }
        if let kTVMFFIArray | kTVMFFIList | kTVMFFIMap | kTVMFFIDict = info.index() {
            let positions: Array = data.get()?;
            let contents = positions.iter().map(|position| self.node_at(position));
            return container(info.index(), try_collect(contents)?);
        }
        if let Some(hook) = hooks::FROM_JSON.of_index(info.index())? {
            return hook.call((data,));
        }
        if info.is_a(Enum::info()?) {
            return Enum::member(info, data);
        }
        let (given, mut fields) = (data.get::<Map>()?, Vec::new());
        for field in info.fields() {
            let value = match (given.get(field.name())?, inline_type(field)) {
                (Some(data), Some(declared)) => {
                    plain(declared, data).context(|| field)?.unwrap_or_default()
                }
                (Some(position), None) => self.node_at(position)?,
                (None, _) if field.has_flag(kTVMFFIFieldFlagBitMaskHasDefault) => continue,
                (None, _) => {
                    fail!(TypeError, "the graph has no value for the required field {field}")
                }
            };
            fields.push((field.name(), value));
        }
        construct(info, fields).map(Value::from)
    }
}

/// The value of a type that refers to no other node.
#[allow(non_upper_case_globals, reason = "C names")]
fn plain(type_index: i32, data: &Value) -> Result<Option<Value>> {
    Ok(Some(match type_index {
        kTVMFFIBool => data.get::<bool>()?.into(),
        kTVMFFIInt => data.get::<BigInt>()?.into(),
        kTVMFFIFloat => data.get::<f64>()?.into(),
        kTVMFFIBigInt => big_integer(data.to_str()?)?.into(),
        kTVMFFIStr if data.as_string_bytes().is_some() => data.clone(),
        kTVMFFIStr => data.to_str()?.into(),
        kTVMFFIBytes => decode_bytes(data.to_str()?)?.into(),
        kTVMFFIDataType => data.to_str()?.parse::<DType>()?.into(),
        kTVMFFIDevice => data.get().map(|(kind, index)| Device::new(kind, index))?.into(),
        kTVMFFIShape => data.get::<Shape>()?.into(),
        _ => return Ok(None),
    }))
}
