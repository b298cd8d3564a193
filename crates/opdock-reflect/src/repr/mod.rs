//! Values as text, in the manner of Python.

mod literals;

use crate::classes::Enum;
use crate::depth::deeper;
use crate::hooks;
use crate::lent::lend;
use crate::node::{Child, Node, Place, children, remember};
use foldhash::{HashMap, HashSet};
use opdock_core::abi::*;
use opdock_core::internal::try_write;
use opdock_core::{BigInt, Function, Object, Result, Value, ensure, registry};
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::OnceLock;

/// Limits the text, as a small graph with shared parts can expand to more than fits in memory.
const MAX_BYTES: usize = 256 << 20;

/// A value as text. Where an object contains itself, that is `...`. Fails if a hook does, if the
/// text is over 256 MiB, or if the value is nested deeper than [`MAX_DEPTH`](crate::MAX_DEPTH).
///
/// Objects show their addresses if `TVM_FFI_REPR_WITH_ADDR=1`.
pub fn repr(value: &Value) -> Result<String> {
    let with_addresses = std::env::var_os("TVM_FFI_REPR_WITH_ADDR").is_some_and(|on| on == "1");
    Printing { with_addresses, entered: HashSet::default() }.text(value)
}

/// The state that one call of `repr` shares with the nested calls that its hooks make.
#[derive(Default)]
struct Printing {
    with_addresses: bool,
    entered: HashSet<Object>,
}

impl Printing {
    fn text(&mut self, value: &Value) -> Result<String> {
        let mut printer =
            Printer { printing: self, text: String::new(), spans: HashMap::default() };
        printer.value(value).map(|()| printer.text)
    }
}

struct Printer<'a> {
    printing: &'a mut Printing,
    text: String,
    /// Where in the text each object is.
    spans: HashMap<Object, Range<usize>>,
}

/// The name of the sentinel for a missing value, or of the one that starts keyword arguments.
fn marker_name(object: &Object) -> Option<&'static str> {
    static MARKERS: OnceLock<[(Option<Object>, &str); 2]> = OnceLock::new();
    let fetch = |name| registry::find(name)?.call_as(()).ok();
    let markers = MARKERS.get_or_init(|| {
        [(fetch("ffi.GetInvalidObject"), "<MISSING>"), (fetch("ffi.GetKwargsObject"), "<KWARGS>")]
    });
    markers.iter().find(|(marker, _)| marker.as_ref() == Some(object)).map(|(_, name)| *name)
}

fn joined(numbers: &[impl Display]) -> impl Display {
    let separator = |at| if at == 0 { "" } else { ", " };
    fmt::from_fn(move |f| {
        numbers
            .iter()
            .enumerate()
            .try_for_each(|(at, number)| write!(f, "{}{number}", separator(at)))
    })
}

impl Printer<'_> {
    fn write(&mut self, text: impl Display) -> Result<()> {
        try_write(&mut self.text, text)
    }

    fn address(&mut self, value: &Value) -> Result<()> {
        let shown = value.as_object().filter(|_| self.printing.with_addresses);
        shown.map_or(Ok(()), |object| self.write(format_args!("@{:p}", object.as_raw())))
    }

    /// Fails if the text would be over the limit with so many bytes more.
    fn check_room(&self, more: usize) -> Result<()> {
        let is_within = self.text.len() + more <= MAX_BYTES;
        ensure!(is_within, ValueError, "the value's text is over {MAX_BYTES} bytes");
        Ok(())
    }

    fn value(&mut self, value: &Value) -> Result<()> {
        self.check_room(value.as_string_bytes().or(value.as_bytes()).map_or(0, <[u8]>::len))?;
        match Node::of(value) {
            Node::None => self.write("None"),
            Node::Bool(flag) => self.write(if flag { "True" } else { "False" }),
            Node::Integer([small]) => self.write(small),
            Node::Integer(_) => self.write(value.get::<BigInt>()?),
            Node::Float(number) => self.write(literals::float(number)),
            Node::String(text) => self.write(literals::string(text)),
            Node::Bytes(bytes) => self.write(literals::bytes(bytes)),
            Node::DType(dtype) => self.write(dtype),
            Node::Device(device) => self.write(device),
            Node::Opaque => self.write(value.type_name()),
            Node::Shape(dims) => self.write(format_args!("Shape({})", joined(dims))),
            Node::Tensor(tensor) => {
                let (dtype, dims, device) =
                    (tensor.dtype(), joined(tensor.shape()), tensor.device());
                self.write(format_args!("{dtype}[{dims}]@{device}"))?;
                self.address(value)
            }
            Node::Sequence(object) | Node::Mapping(object) | Node::Record(object) => {
                self.once(value, object)
            }
        }?;
        self.check_room(0)
    }

    fn once(&mut self, value: &Value, object: &Object) -> Result<()> {
        if let Some(span) = self.spans.get(object) {
            self.check_room(span.len())?;
            self.text.try_reserve(span.len())?;
            self.text.extend_from_within(span.clone());
            return Ok(());
        }
        if !self.printing.entered.insert(object.clone()) {
            self.write("...")?;
            return self.address(value);
        }
        let start = self.text.len();
        let outcome = deeper(|| self.object(value, object));
        self.printing.entered.remove(object);
        outcome?;
        remember(&mut self.spans, object.clone(), start..self.text.len()).map(drop)
    }

    #[allow(non_upper_case_globals, reason = "C names")]
    fn object(&mut self, value: &Value, object: &Object) -> Result<()> {
        if let Some(text) = self.own_text(object)? {
            return self.write(text);
        }
        let children = children(value, kTVMFFIFieldFlagBitMaskReprOff)?;
        let (open, close) = match object.type_index() {
            kTVMFFIArray => ("(", if children.len() == 1 { ",)" } else { ")" }),
            kTVMFFIList => ("[", "]"),
            kTVMFFIMap | kTVMFFIDict => ("{", "}"),
            _ => {
                self.write(object.type_info()?.key())?;
                self.address(value)?;
                return if children.is_empty() { Ok(()) } else { self.list("(", &children, ")") };
            }
        };
        self.list(open, &children, close)?;
        self.address(value)
    }

    /// The text of an object that is not shown by its children.
    fn own_text(&mut self, object: &Object) -> Result<Option<String>> {
        if let Some(hook) = hooks::REPR.of(object)? {
            return lend(self.printing, |lent| {
                let part = Function::new(move |part: &Value| lent.with(|this| this.text(part)));
                hook.call_as((object, part)).map(Some)
            });
        }
        if Enum::includes(object) {
            let member = object.field("_str_index")?.get::<Option<String>>()?.unwrap_or_default();
            return Ok(Some(format!("{}.{member}", object.type_info()?.key())));
        }
        Ok(marker_name(object).map(str::to_owned))
    }

    fn list(&mut self, open: &str, children: &[Child], close: &str) -> Result<()> {
        self.write(open)?;
        for (at, Child { place, value }) in children.iter().enumerate() {
            self.write(if at == 0 { "" } else { ", " })?;
            match place {
                Place::Item(_) => {}
                Place::Field(field) => self.write(format_args!("{}=", field.name()))?,
                Place::Entry(key) => self.value(key).and_then(|()| self.write(": "))?,
            }
            self.value(value)?;
        }
        self.write(close)
    }
}
