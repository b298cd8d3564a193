//! The one view of a value that every traversal shares: what it is, and what is below it.

use crate::hooks;
use opdock_core::abi::*;
use opdock_core::internal::{try_collect, try_push};
use opdock_core::types::{Field, TypeInfo};
use opdock_core::{
    Array, DType, Device, Dict, List, Map, Object, Result, Shape, TensorRef, Value, ensure, error,
};
use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// What a value is, whichever of its forms it has.
#[derive(Clone, Copy)]
pub(crate) enum Node<'a> {
    None,
    Bool(bool),
    /// In two's complement, the lowest word first.
    Integer(&'a [i64]),
    Float(f64),
    String(&'a [u8]),
    Bytes(&'a [u8]),
    DType(DType),
    Device(Device),
    /// A pointer, or anything else that is only its bits.
    Opaque,
    Shape(&'a [i64]),
    Tensor(&'a TensorRef),
    /// An array or a list.
    Sequence(&'a Object),
    /// A map or a dict.
    Mapping(&'a Object),
    /// Any other object. It may have no fields.
    Record(&'a Object),
}

impl<'a> Node<'a> {
    #[allow(non_upper_case_globals, reason = "C names")]
    #[inline(always)]
    pub(crate) fn of(value: &'a Value) -> Self {
        let bits = value.as_raw().v_uint64;
        let known = match type_index(value) {
            kTVMFFINone => Some(Self::None),
            kTVMFFIBool => Some(Self::Bool(bits != 0)),
            kTVMFFIFloat => Some(Self::Float(f64::from_bits(bits))),
            kTVMFFIInt | kTVMFFIBigInt => value.integer_words().map(Self::Integer),
            kTVMFFIDataType => value.get().ok().map(Self::DType),
            kTVMFFIDevice => value.get().ok().map(Self::Device),
            kTVMFFIStr => value.as_string_bytes().map(Self::String),
            kTVMFFIBytes => value.as_bytes().map(Self::Bytes),
            kTVMFFIShape => value.downcast_ref::<Shape>().map(|shape| Self::Shape(shape)),
            kTVMFFITensor => value.as_tensor().map(Self::Tensor),
            kTVMFFIArray | kTVMFFIList => value.as_object().map(Self::Sequence),
            kTVMFFIMap | kTVMFFIDict => value.as_object().map(Self::Mapping),
            _ => value.as_object().map(Self::Record),
        };
        known.unwrap_or(Self::Opaque)
    }

    /// The object, if it is one that can have children.
    #[inline(always)]
    pub(crate) fn branch(self) -> Option<&'a Object> {
        match self {
            Self::Sequence(object) | Self::Mapping(object) | Self::Record(object) => Some(object),
            _ => None,
        }
    }
}

/// The index of a value's type, which is the same for short, long and borrowed text.
#[allow(non_upper_case_globals, reason = "C names")]
#[inline]
pub(crate) fn type_index(value: &Value) -> i32 {
    match value.as_object().map_or(value.type_index(), Object::type_index) {
        kTVMFFISmallStr | kTVMFFIRawStr => kTVMFFIStr,
        kTVMFFISmallBytes | kTVMFFIByteArrayPtr => kTVMFFIBytes,
        index => index,
    }
}

/// The key of the type that [`type_index`] gives.
pub(crate) fn type_key(value: &Value) -> &'static str {
    let fixed = STATIC_TYPE_KEYS.iter().find(|(index, _)| *index == type_index(value));
    let registered = || Some(value.as_object()?.type_info().ok()?.key());
    fixed.map(|(_, key)| *key).or_else(registered).unwrap_or("unknown")
}

/// Whether the two are the same object, or the same bits.
pub(crate) fn is_same(a: &Value, b: &Value) -> bool {
    a.as_raw() == b.as_raw()
}

/// Where a child is in its parent.
#[derive(Clone)]
pub(crate) enum Place {
    Item(usize),
    Entry(Value),
    Field(Field),
}

/// A value that is directly below another.
pub(crate) struct Child {
    pub(crate) place: Place,
    pub(crate) value: Value,
}

/// The items of an array, or a copy of those of a list.
#[inline]
pub(crate) fn items(sequence: &Value) -> Result<Cow<'_, [Value]>> {
    match sequence.downcast_ref::<Array>() {
        Some(array) => Ok(Cow::Borrowed(array)),
        None => sequence.try_items().map(Option::unwrap_or_default),
    }
}

/// Lends each item, mapped value or field to `test`, until that finds something. Fields with the
/// flag `hidden` are left out. A child that its parent holds as a value gains no reference.
#[inline(always)]
pub(crate) fn find_child<T>(
    parent: &Value,
    hidden: i64,
    mut test: impl FnMut(Place, &Value) -> Result<Option<T>>,
) -> Result<Option<T>> {
    macro_rules! test_each {
        ($each:pat in $all:expr => $place:expr, $child:expr) => {
            for $each in $all {
                if let Some(found) = test($place, $child)? {
                    return Ok(Some(found));
                }
            }
        };
    }
    match (Node::of(parent), parent.downcast_ref::<Map>()) {
        (Node::Sequence(_), _) => {
            test_each!((at, item) in items(parent)?.iter().enumerate() => Place::Item(at), item)
        }
        (Node::Record(object), _) => {
            let fields = fields(object.type_info()?, hidden);
            test_each!(field in fields => Place::Field(field), &field.get(object)?)
        }
        (_, Some(map)) => {
            test_each!((key, value) in map.iter() => Place::Entry(key.clone()), value)
        }
        _ => {
            let entries = parent.try_entries()?.unwrap_or_default();
            test_each!((key, value) in entries => Place::Entry(key), &value)
        }
    }
    Ok(None)
}

/// A type's fields, without those that have the flag `hidden`.
#[inline(always)]
pub(crate) fn fields(info: TypeInfo, hidden: i64) -> impl Iterator<Item = Field> {
    info.fields().filter(move |field| !field.has_flag(hidden))
}

/// Like `find_map`, for a test that can fail.
#[inline(always)]
pub(crate) fn find<I, T>(
    all: impl IntoIterator<Item = I>,
    mut test: impl FnMut(I) -> Result<Option<T>>,
) -> Result<Option<T>> {
    for each in all {
        if let Some(found) = test(each)? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Like [`find_child`], for a traversal that does not stop early.
#[inline(always)]
pub(crate) fn each_child(
    parent: &Value,
    hidden: i64,
    mut visit: impl FnMut(Place, &Value) -> Result<()>,
) -> Result<()> {
    find_child(parent, hidden, |place, child| visit(place, child).map(|()| None::<()>)).map(drop)
}

/// What [`find_child`] would lend, all at once. With 0 for `hidden`, that is every child.
pub(crate) fn children(parent: &Value, hidden: i64) -> Result<Vec<Child>> {
    let mut all = Vec::new();
    let add = |place, value: &Value| try_push(&mut all, Child { place, value: value.clone() });
    each_child(parent, hidden, add).map(|()| all)
}

/// Like `insert`, but no memory is an error. Traversals remember each object that they meet.
pub(crate) fn remember<K: Hash + Eq, V>(
    known: &mut HashMap<K, V, impl BuildHasher>,
    key: K,
    value: V,
) -> Result<Option<V>> {
    known.try_reserve(1)?;
    Ok(known.insert(key, value))
}

/// The value of a key in a map or a dict.
pub(crate) fn entry(mapping: &Value, key: &Value) -> Result<Option<Value>> {
    match mapping.downcast_ref::<Map>() {
        Some(map) => Ok(map.lookup(key)?.cloned()),
        None => mapping.expect_ref::<Dict>()?.get(key.clone()),
    }
}

/// A container of the type with this index. A mapping takes keys and values in turn.
#[allow(non_upper_case_globals, reason = "C names")]
pub(crate) fn container(type_index: i32, contents: Vec<Value>) -> Result<Value> {
    let entries = || {
        let (pairs, odd) = contents.as_chunks();
        ensure!(odd.is_empty(), ValueError, "a mapping has a key without a value");
        Ok(pairs.iter().map(|[key, value]| (key.clone(), value.clone())))
    };
    Ok(match type_index {
        kTVMFFIMap => Map::from_entries(entries()?)?.into(),
        kTVMFFIDict => Dict::from_entries(entries()?)?.into(),
        kTVMFFIList => List::try_from_items(contents.into_iter().map(Ok))?.into(),
        _ => Array::try_from_items(contents.into_iter().map(Ok))?.into(),
    })
}

/// What [`container`] takes to make one like this.
pub(crate) fn contents(container: &Value) -> Result<Cow<'_, [Value]>> {
    let Some(entries) = container.try_entries()? else { return items(container) };
    try_collect(entries.into_iter().flat_map(|(key, value)| [Ok(key), Ok(value)])).map(Cow::Owned)
}

/// A new record with the same fields as `original`.
pub(crate) fn shallow_copy(object: &Object) -> Result<Object> {
    let key = || Value::from(object.clone()).type_name();
    let hook = hooks::SHALLOW_COPY.of(object)?.ok_or_else(|| {
        error!(RuntimeError, "cannot copy a `{}`: its type is not copy-constructible", key())
    })?;
    let copy = hook.call((object,))?;
    let is_new = copy.as_object().is_some_and(Object::is_unique);
    ensure!(
        is_new && copy.type_index() == object.type_index(),
        TypeError,
        "the shallow copy of a `{}` is not a new object of that type",
        key()
    );
    copy.get()
}

/// A copy of `original` in which `changes` take their places.
pub(crate) fn with_changes(original: &Value, changes: Vec<Child>) -> Result<Value> {
    if let Node::Record(object) = Node::of(original) {
        let copy = shallow_copy(object)?;
        for Child { place, value } in changes {
            let Place::Field(field) = place else { continue };
            // SAFETY: nobody else has the copy yet.
            unsafe { field.set(&copy, &value) }?;
        }
        return Ok(copy.into());
    }
    // An entry that comes again keeps its place, and takes the later value.
    let mut parts = try_collect(contents(original)?.iter().cloned().map(Ok))?;
    parts.try_reserve(2 * changes.len())?;
    for Child { place, value } in changes {
        let shrank =
            |at| error!(IndexError, "the list lost item {at} while it was being rewritten");
        match place {
            Place::Item(at) => *parts.get_mut(at).ok_or_else(|| shrank(at))? = value,
            Place::Entry(key) => parts.extend([key, value]),
            Place::Field(_) => {}
        }
    }
    container(type_index(original), parts)
}
