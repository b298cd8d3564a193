//! Arrays, lists, maps and dicts for callers that have no C++ headers.

use super::objects::MISSING;
use super::{define, define_variadic};
use crate::locks::lock;
use opdock_core::internal::key_eq;
use opdock_core::{
    Array, Bytes, Call, Device, Dict, Function, List, Map, Result, Shape, Value, ensure, error,
    fail,
};
use std::collections::HashSet;
use std::sync::Mutex;

fn out_of_bounds(index: i64, len: usize) -> opdock_core::Error {
    error!(IndexError, "Index {index} out of bounds {len}")
}

/// A negative index is out of bounds like any other.
fn position(index: i64) -> usize {
    usize::try_from(index).unwrap_or(usize::MAX)
}

fn found(value: Option<Value>) -> Result<Value> {
    value.ok_or_else(|| error!(KeyError, "key is not in Map"))
}

fn or_missing(value: Option<Value>) -> Value {
    value.unwrap_or_else(|| MISSING.clone().into())
}

fn contains(items: &[Value], wanted: &Value) -> Result<bool> {
    items
        .iter()
        .map(|item| key_eq(wanted, item))
        .find(|same| !matches!(same, Ok(false)))
        .unwrap_or(Ok(false))
}

fn pairs<'a>(call: &Call<'a>) -> Result<impl Iterator<Item = (Value, Value)> + use<'a>> {
    let (pairs, []) = call.args().as_chunks() else {
        fail!(TypeError, "expected keys and values in turn, got {} arguments", call.len());
    };
    Ok(pairs.iter().map(|[key, value]| (key.clone(), value.clone())))
}

/// A function that gives the current key for 0, the current value for 1, and moves on for 2.
fn cursor(entries: &Value) -> Result<Function> {
    let Some(entries) = entries.entries() else {
        fail!(TypeError, "expected a Map or a Dict, got {}", entries.type_name())
    };
    let at = Mutex::new(0);
    Ok(Function::new(move |command: i64| -> Result<Value> {
        let mut at = lock(&at);
        if command == 2 {
            *at += 1;
            return Ok((*at < entries.len()).into());
        }
        let (key, value) =
            entries.get(*at).ok_or_else(|| out_of_bounds(*at as i64, entries.len()))?;
        Ok(if command == 0 { key.clone() } else { value.clone() })
    }))
}

fn first_accelerator(root: &Value) -> Device {
    let (mut pending, mut seen) = (vec![root.clone()], HashSet::new());
    while let Some(value) = pending.pop() {
        if let Some(tensor) = value.as_tensor().filter(|tensor| !tensor.device().is_cpu()) {
            return tensor.device();
        }
        if value.as_object().is_some_and(|object| seen.insert(object.as_raw())) {
            pending.extend(value.items().unwrap_or_default().iter().rev().cloned());
            pending.extend(
                value.entries().unwrap_or_default().into_iter().rev().map(|(_, value)| value),
            );
        }
    }
    Device::CPU
}

fn register_lists() -> Result<()> {
    fn splice(list: &List, start: i64, stop: i64, items: Vec<Value>) -> Result<Vec<Value>> {
        list.splice(position(start)..position(stop), items)
            .map_err(|_| out_of_bounds(start, list.len()))
    }
    fn pop(list: &List, index: i64) -> Result<Value> {
        Ok(splice(list, index, index.saturating_add(1), Vec::new())?.pop().unwrap_or_default())
    }
    define_variadic("ffi.List", |call| Ok(call.iter().cloned().collect::<List>().into()))?;
    define("ffi.ListSize", |list: &List| list.len())?;
    define("ffi.ListContains", |list: &List, item: &Value| contains(&list.to_vec(), item))?;
    define("ffi.ListGetItem", |list: &List, index: i64| {
        list.get(position(index)).ok_or_else(|| out_of_bounds(index, list.len()))
    })?;
    define("ffi.ListSetItem", |list: &List, index: i64, item: Value| {
        list.set(position(index), item).map(drop).map_err(|_| out_of_bounds(index, list.len()))
    })?;
    define("ffi.ListAppend", |list: &List, item: Value| list.push(item))?;
    define("ffi.ListInsert", |list: &List, index: i64, item: Value| {
        splice(list, index, index, vec![item]).map(drop)
    })?;
    define("ffi.ListPop", pop)?;
    define("ffi.ListErase", |list: &List, index: i64| pop(list, index).map(drop))?;
    define("ffi.ListEraseRange", |list: &List, start: i64, stop: i64| {
        splice(list, start, stop, Vec::new()).map(drop)
    })?;
    define("ffi.ListReplaceSlice", |list: &List, start: i64, stop: i64, items: Vec<Value>| {
        splice(list, start, stop, items).map(drop)
    })?;
    define("ffi.ListReserve", |list: &List, capacity: i64| -> Result<()> {
        // Only a hint, so a wild one need not be able to exhaust memory.
        ensure!(capacity >= 0, ValueError, "cannot reserve {capacity} items");
        list.reserve(position(capacity).min(1 << 24));
        Ok(())
    })?;
    define("ffi.ListReverse", |list: &List| list.reverse())?;
    define("ffi.ListClear", |list: &List| list.splice(.., Vec::new()).map(drop))
}

fn register_maps() -> Result<()> {
    define_variadic("ffi.Map", |call| Map::from_entries(pairs(&call)?).map(Value::from))?;
    define("ffi.MapSize", |map: &Map| map.len())?;
    define("ffi.MapCount", |map: &Map, key: &Value| {
        map.lookup(key).map(|value| value.iter().count())
    })?;
    define("ffi.MapGetItem", |map: &Map, key: &Value| found(map.lookup(key)?.cloned()))?;
    define("ffi.MapGetItemOrMissing", |map: &Map, key: &Value| {
        map.lookup(key).map(|value| or_missing(value.cloned()))
    })?;
    define("ffi.MapForwardIterFunctor", cursor)?;

    define_variadic("ffi.Dict", |call| Dict::from_entries(pairs(&call)?).map(Value::from))?;
    define("ffi.DictSize", |dict: &Dict| dict.len())?;
    define("ffi.DictCount", |dict: &Dict, key: Value| {
        dict.get(key).map(|value| value.iter().count())
    })?;
    define("ffi.DictGetItem", |dict: &Dict, key: Value| found(dict.get(key)?))?;
    define("ffi.DictGetItemOrMissing", |dict: &Dict, key: Value| dict.get(key).map(or_missing))?;
    define("ffi.DictSetItem", |dict: &Dict, key: Value, value: Value| {
        dict.insert(key, value).map(drop)
    })?;
    define("ffi.DictErase", |dict: &Dict, key: Value| dict.remove(key).map(drop))?;
    define("ffi.DictClear", |dict: &Dict| dict.clear())?;
    define("ffi.DictForwardIterFunctor", cursor)
}

pub(super) fn register() -> Result<()> {
    define_variadic("ffi.Array", |call| Ok(Array::new(&call).into()))?;
    define("ffi.ArraySize", |array: &Array| array.len())?;
    define("ffi.ArrayContains", |array: &Array, item: &Value| contains(array, item))?;
    define("ffi.ArrayGetItem", |array: &Array, index: i64| {
        array.get(position(index)).cloned().ok_or_else(|| out_of_bounds(index, array.len()))
    })?;
    define_variadic("ffi.Shape", |call| {
        let dims = call.iter().map(Value::get).collect::<Result<Vec<i64>>>();
        Ok(Shape::new(
            &dims.map_err(|error| error!(ValueError, "a shape takes integers: {error}"))?,
        )
        .into())
    })?;
    define("ffi.String", |text: &Value| {
        text.as_string_bytes().map_or_else(|| text.to_str().map(Value::from), |_| Ok(text.clone()))
    })?;
    define("ffi.Bytes", |bytes: Bytes| bytes)?;
    define("ffi.ContainerFindFirstNonCPUDevice", first_accelerator)?;
    register_lists()?;
    register_maps()
}
