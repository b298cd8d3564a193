//! The form of messages. Both sides are one binary, so it needs no version.
//!
//! A message is a head and then tokens. A container's token follows those of its items, so reading
//! needs no recursion.

use opdock_core::abi::*;
use opdock_core::internal::{try_collect, try_push};
use opdock_core::{
    Array, BigInt, Bytes, DType, Device, Error, Map, Result, Shape, Value, ensure, error,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

const MAX_DEPTH: usize = 64;
const MAX_CAUSES: usize = 32;
/// The bytes after each tensor in an arena, in which an overrun shows.
pub(crate) const MARGIN: usize = 64;
/// Set in the ids that a worker chooses, and in no other.
pub(crate) const RETURNED: u64 = 1 << 63;

/// Through a keeper's socket: start a worker, whose socket and memory come with this.
pub(crate) const START: i32 = 1;
/// Through a keeper's socket: end the worker. For each that ends, its status comes back.
pub(crate) const END: i32 = 2;
/// Through a worker's socket: a file for the next request that takes one.
pub(crate) const FILE: i32 = 3;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The tokens are a function and its arguments. `writable` has a bit for each argument.
    Call {
        writable: u64,
        threads: usize,
    },
    /// The tokens are a teardown or none, a function and its arguments. The result is kept.
    Make {
        id: u64,
    },
    /// Maps the next file from the socket: read-only as the segment `id`, or else as the arena.
    Map {
        id: Option<u64>,
    },
    /// Has the loader read the next file from the socket in place of the one at a path.
    Substitute {
        path: Vec<u8>,
    },
    Forget {
        ids: Vec<u64>,
    },
}

/// With no errors, the result's tokens follow.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    /// The kind, the message and the backtrace of an error, and of each of its causes.
    errors: Vec<[String; 3]>,
    /// The plugin has held on to a tensor in the arena, which so cannot be used again.
    pub(crate) is_arena_kept: bool,
}

impl Reply {
    pub(crate) fn new(error: Option<&Error>, is_arena_kept: bool) -> Self {
        let chain = std::iter::successors(error, |error| error.cause()).take(MAX_CAUSES);
        let parts = |it: &Error| [it.kind().into(), it.message().into(), it.backtrace()];
        Self { errors: chain.map(parts).collect(), is_arena_kept }
    }

    pub(crate) fn error(&self) -> Option<Error> {
        self.errors.iter().take(MAX_CAUSES).rfold(None, |cause, parts| {
            let [kind, message, backtrace] = parts.each_ref().map(String::as_bytes);
            Some(Error::from_parts(kind, message, backtrace, cause, None))
        })
    }
}

/// A tensor's dtype and shape.
#[derive(Serialize, Deserialize)]
pub(crate) struct Form {
    dtype: (u8, u8, u16),
    pub(crate) shape: SmallVec<[usize; 6]>,
}

impl Form {
    #[inline]
    pub(crate) fn of(tensor: &opdock_core::TensorRef) -> Self {
        Self { dtype: parts_of(tensor.dtype()), shape: tensor.shape().into() }
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        DType::new(self.dtype.0, self.dtype.1, self.dtype.2)
    }
}

fn parts_of(dtype: DType) -> (u8, u8, u16) {
    (dtype.code(), dtype.bits(), dtype.lanes())
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Token<'a> {
    None,
    Int(i64),
    Bool(bool),
    Float(f64),
    DType((u8, u8, u16)),
    Device(i32, i32),
    Str(#[serde(with = "serde_bytes")] &'a [u8]),
    Bytes(#[serde(with = "serde_bytes")] &'a [u8]),
    BigInt(Vec<i64>),
    Shape(Vec<i64>),
    Array(usize),
    /// The number of keys and values together.
    Map(usize),

    /// From the host: a packed copy in the arena. One that is written has its argument's position.
    Copied {
        form: Form,
        offset: usize,
        written: Option<u32>,
    },
    /// From the host: a tensor in memory that it has shared.
    Shared {
        form: Form,
        strides: Vec<isize>,
        segment: u64,
        offset: usize,
    },
    /// From the host: a position among the services.
    Service(usize),
    /// From the host: what the worker keeps under this id.
    Kept(u64),

    /// From the worker: a tensor's elements.
    Tensor {
        form: Form,
        #[serde(with = "serde_bytes")]
        elements: &'a [u8],
    },
    /// From the worker: what cannot be copied, with the keys of its type and that type's bases.
    Returned {
        id: u64,
        type_keys: Vec<String>,
    },
}

#[inline]
pub(crate) fn put(bytes: &mut Vec<u8>, part: &impl Serialize) -> Result<()> {
    postcard::to_io(part, bytes).map(drop).map_err(|cause| error!(RuntimeError, "{cause}"))
}

#[inline]
pub(crate) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let taken = postcard::take_from_bytes(bytes);
    let (part, rest) = taken.map_err(|cause| error!(ValueError, "{cause}"))?;
    *bytes = rest;
    Ok(part)
}

/// Writes a value's tokens. `other` writes that of a tensor, an object or a pointer.
#[allow(non_upper_case_globals, reason = "C names")]
pub(crate) fn put_value<'a>(
    bytes: &mut Vec<u8>,
    value: &'a Value,
    depth: usize,
    other: &mut dyn FnMut(&mut Vec<u8>, &'a Value) -> Result<()>,
) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, ValueError, "it is nested over {MAX_DEPTH} levels deep");
    let token = if value.as_tensor().is_some() {
        return other(bytes, value);
    } else if let Some(array) = value.downcast_ref::<Array>() {
        array.iter().try_for_each(|item| put_value(bytes, item, depth + 1, other))?;
        Token::Array(array.len())
    } else if let Some(map) = value.downcast_ref::<Map>() {
        let mut parts = map.iter().flat_map(|(key, item)| [key, item]);
        parts.try_for_each(|part| put_value(bytes, part, depth + 1, other))?;
        Token::Map(2 * map.len())
    } else if let Some(shape) = value.downcast_ref::<Shape>() {
        Token::Shape(shape.to_vec())
    } else if let Some(text) = value.as_string_bytes() {
        Token::Str(text)
    } else if let Some(data) = value.as_bytes() {
        Token::Bytes(data)
    } else {
        match value.type_index() {
            kTVMFFINone => Token::None,
            kTVMFFIInt => Token::Int(value.get()?),
            kTVMFFIBool => Token::Bool(value.get()?),
            kTVMFFIFloat => Token::Float(value.get()?),
            kTVMFFIDataType => Token::DType(parts_of(value.get()?)),
            kTVMFFIDevice => value.get().map(|it: Device| Token::Device(it.kind(), it.index()))?,
            kTVMFFIBigInt => Token::BigInt(value.integer_words().unwrap_or_default().to_vec()),
            _ => return other(bytes, value),
        }
    };
    put(bytes, &token)
}

/// Reads all the values in `bytes` into `values`. `other` reads tokens that only one side sends.
pub(crate) fn take_values<'a>(
    mut bytes: &'a [u8],
    values: &mut Vec<Value>,
    mut other: impl FnMut(Token<'a>) -> Result<Value>,
) -> Result<()> {
    while !bytes.is_empty() {
        let mut last = |count: usize| match values.len().checked_sub(count) {
            Some(first) => try_collect(values.drain(first..).map(Ok)),
            None => Err(error!(ValueError, "a container has too few items")),
        };
        let value = match take(&mut bytes)? {
            Token::None => Value::NONE,
            Token::Int(number) => number.into(),
            Token::Bool(flag) => flag.into(),
            Token::Float(number) => number.into(),
            Token::DType((code, bits, lanes)) => DType::new(code, bits, lanes).into(),
            Token::Device(kind, index) => Device::new(kind, index).into(),
            Token::Str(text) => Value::try_string(text)?,
            Token::Bytes(data) => Bytes::try_new(data)?.into(),
            Token::BigInt(words) => BigInt::try_from_words(&words)?.into(),
            Token::Shape(dims) => Shape::try_new(&dims)?.into(),
            Token::Array(count) => Array::try_new(&last(count)?)?.into(),
            Token::Map(count) => {
                let mut parts = last(count)?.into_iter();
                Map::from_entries(std::iter::from_fn(|| parts.next().zip(parts.next())))?.into()
            }
            token => other(token)?,
        };
        try_push(values, value)?;
    }
    Ok(())
}
