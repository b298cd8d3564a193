//! Arrays, lists, maps and dicts for callers that have no C++ headers.

use super::{define, define_variadic};
use crate::locks::lock;
use opdock_core::internal::{key_eq, try_collect, try_push};
use opdock_core::{
    Array, Bytes, Call, Device, Dict, Function, List, Map, Result, Shape, Value, ensure, error,
    fail, registry,
};
use std::collections::HashSet;
use std::sync::Mutex;

fn out_of_bounds(index: i64, len: usize) -> opdock_core::Error {
    error!(IndexError, "Index {index} out of bounds {len}")
}

/// A negative index becomes `usize::MAX`, which is out of bounds.
fn position(index: i64) -> usize {
    usize::try_from(index).unwrap_or(usize::MAX)
}

fn found(value: Option<Value>) -> Result<Value> {
    value.ok_or_else(|| error!(KeyError, "key is not in Map"))
}

/// Looks the "no value" sentinel up by name, since a guest must return the other runtime's.
fn or_missing(value: Option<Value>) -> Result<Value> {
    value.map_or_else(|| registry::get("ffi.GetInvalidObject")?.call(()), Ok)
}

fn contains(items: &[Value], wanted: &Value) -> Result<bool> {
    items
        .iter()
        .map(|item| key_eq(wanted, item))
        .find(|same| !matches!(same, Ok(false)))
        .unwrap_or(Ok(false))
}

fn pairs(call: &Call<'_>) -> Result<Vec<(Value, Value)>> {
    let (pairs, []) = call.args().as_chunks() else {
        fail!(TypeError, "expected keys and values in turn, got {} arguments", call.len());
    };
    try_collect(pairs.iter().map(|[key, value]| Ok((key.get()?, value.get()?))))
}

/// A function that gives the current key for 0, the current value for 1, and moves on for 2.
fn cursor(entries: &Value) -> Result<Function> {
    let Some(entries) = entries.try_entries()? else {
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

fn first_accelerator(root: &Value) -> Result<Device> {
    let (mut pending, mut seen) = (vec![root.clone()], HashSet::new());
    while let Some(value) = pending.pop() {
        if let Some(tensor) = value.as_tensor().filter(|tensor| !tensor.device().is_cpu()) {
            return Ok(tensor.device());
        }
        seen.try_reserve(1)?;
        if value.as_object().is_some_and(|object| seen.insert(object.as_raw())) {
            let (items, entries) = (value.try_items()?, value.try_entries()?);
            let values = entries.iter().flatten().map(|(_, value)| value);
            for part in items.iter().flat_map(|items| items.iter()).chain(values).rev() {
                try_push(&mut pending, part.clone())?;
            }
        }
    }
    Ok(Device::CPU)
}

fn register_lists() -> Result<()> {
    fn splice(list: &List, start: i64, stop: i64, items: Vec<Value>) -> Result<Vec<Value>> {
        list.splice(position(start)..position(stop), items).map_err(|error| {
            if error.kind() == "IndexError" { out_of_bounds(start, list.len()) } else { error }
        })
    }
    fn pop(list: &List, index: i64) -> Result<Value> {
        Ok(splice(list, index, index.saturating_add(1), Vec::new())?.pop().unwrap_or_default())
    }
    define_variadic("ffi.List", |call| {
        List::try_from_items(call.iter().map(Value::get)).map(Value::from)
    })?;
    define("ffi.ListSize", |list: &List| list.len())?;
    define("ffi.ListContains", |list: &List, item: &Value| contains(&list.to_vec(), item))?;
    define("ffi.ListGetItem", |list: &List, index: i64| {
        list.get(position(index)).ok_or_else(|| out_of_bounds(index, list.len()))
    })?;
    define("ffi.ListSetItem", |list: &List, index: i64, item: Value| {
        list.set(position(index), item).map(drop).map_err(|_| out_of_bounds(index, list.len()))
    })?;
    define("ffi.ListAppend", |list: &List, item: Value| list.try_push(item))?;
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
        // The capacity is only a hint, so it is capped rather than allowed to exhaust memory.
        ensure!(capacity >= 0, ValueError, "cannot reserve {capacity} items");
        list.try_reserve(position(capacity).min(1 << 24))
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
        or_missing(map.lookup(key)?.cloned())
    })?;
    define("ffi.MapForwardIterFunctor", cursor)?;

    define_variadic("ffi.Dict", |call| Dict::from_entries(pairs(&call)?).map(Value::from))?;
    define("ffi.DictSize", |dict: &Dict| dict.len())?;
    define("ffi.DictCount", |dict: &Dict, key: Value| {
        dict.get(key).map(|value| value.iter().count())
    })?;
    define("ffi.DictGetItem", |dict: &Dict, key: Value| found(dict.get(key)?))?;
    define("ffi.DictGetItemOrMissing", |dict: &Dict, key: Value| or_missing(dict.get(key)?))?;
    define("ffi.DictSetItem", |dict: &Dict, key: Value, value: Value| {
        dict.insert(key, value).map(drop)
    })?;
    define("ffi.DictErase", |dict: &Dict, key: Value| dict.remove(key).map(drop))?;
    define("ffi.DictClear", |dict: &Dict| dict.clear())?;
    define("ffi.DictForwardIterFunctor", cursor)
}

pub(crate) fn register() -> Result<()> {
    define_variadic("ffi.Array", |call| Array::try_new(&call).map(Value::from))?;
    define("ffi.ArraySize", |array: &Array| array.len())?;
    define("ffi.ArrayContains", |array: &Array, item: &Value| contains(array, item))?;
    define("ffi.ArrayGetItem", |array: &Array, index: i64| {
        array.get(position(index)).cloned().ok_or_else(|| out_of_bounds(index, array.len()))
    })?;
    define_variadic("ffi.Shape", |call| {
        let not_integer = |error| error!(ValueError, "a shape takes integers: {error}");
        let dims = try_collect(call.iter().map(|dim| dim.get().map_err(not_integer)))?;
        Shape::try_new(&dims).map(Value::from)
    })?;
    define("ffi.String", |text: &Value| {
        text.as_string_bytes().map_or_else(|| text.to_str().map(Value::from), |_| text.try_clone())
    })?;
    define("ffi.Bytes", |bytes: Bytes| bytes)?;
    define("ffi.ContainerFindFirstNonCPUDevice", first_accelerator)?;
    register_lists()?;
    register_maps()
}
