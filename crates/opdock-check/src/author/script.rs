//! An author's Python functions, which `script.py` calls for us.

use crate::numbers;
use opdock::abi::{kTVMFFIDataType, kTVMFFIDevice};
use opdock::internal::lock;
use opdock::{BigInt, Context, DType, Error, Map, Result, Tensor, Value, ensure, error, json};
use std::ffi::OsStr;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

/// The Python side. Its `answer` takes the functions by name and a message, and gives a message.
pub const SOURCE: &str = include_str!("script.py");
const ARRAY: &str = "opdock.array";
const UNSIGNED: &str = "opdock.unsigned";

type Exchange = dyn Fn(&[u8]) -> Result<Vec<u8>> + Send + Sync;

/// Python functions that are named as ops.
#[derive(Clone)]
pub struct Script {
    exchange: Arc<Exchange>,
    pub(crate) names: Vec<String>,
    pub(crate) path: Option<PathBuf>,
}

/// A parameter in a form that JSON can hold and an op accepts: a dtype or a device is its name.
pub(crate) fn plain(value: &Value) -> Value {
    match value.items() {
        Some(items) => items.iter().map(plain).collect::<Vec<_>>().into(),
        None if [kTVMFFIDataType, kTVMFFIDevice].contains(&value.type_index()) => {
            format!("{value:?}").into()
        }
        None => value.clone(),
    }
}

fn describe(value: &Value, data: &mut Vec<u8>) -> Result<Value> {
    if let Some(tensor) = value.as_tensor() {
        // NumPy has no bfloat16.
        let dtype = if tensor.dtype() == DType::BF16 { DType::F32 } else { tensor.dtype() };
        let first = data.len();
        data.extend(numbers::converted(tensor, dtype)?.as_bytes()?);
        let array = Value::from((dtype.to_string(), tensor.shape(), first, data.len()));
        return Ok(Map::from_iter([(ARRAY, array)]).into());
    }
    let Some(items) = value.items() else { return Ok(plain(value)) };
    items.iter().map(|item| describe(item, data)).collect::<Result<Vec<_>>>().map(Value::from)
}

fn with_tensors(value: &Value, data: &[u8]) -> Result<Value> {
    if let Some(items) = value.items() {
        return items
            .iter()
            .map(|it| with_tensors(it, data))
            .collect::<Result<Vec<_>>>()
            .map(Value::from);
    }
    match value.entries().as_deref() {
        Some([(key, array)]) if key.to_str()? == ARRAY => {
            let (dtype, shape, first, end): (DType, Vec<usize>, usize, usize) = array.get()?;
            let mut tensor = Tensor::zeros_of(dtype, &shape)?;
            let bytes = data.get(first..end).filter(|it| it.len() == tensor.byte_len());
            tensor.as_mut_bytes()?.copy_from_slice(
                bytes.ok_or_else(|| error!(TypeError, "cannot read an array of {dtype}"))?,
            );
            Ok(tensor.into())
        }
        Some([(key, digits)]) if key.to_str()? == UNSIGNED => {
            let bits: u64 = digits.to_str()?.parse().map_err(|_| "an integer has over 64 bits")?;
            Ok(BigInt::from_words(&[bits.cast_signed(), 0]).into())
        }
        Some(entries) => {
            let entries =
                entries.iter().map(|(key, it)| Ok((key.clone(), with_tensors(it, data)?)));
            entries.collect::<Result<Map>>().map(Value::from)
        }
        None => Ok(value.clone()),
    }
}

/// An interpreter that runs `script.py`. It ends when its input does.
struct Interpreter(Child);

impl Interpreter {
    fn exchange(&mut self, message: &[u8]) -> std::io::Result<Vec<u8>> {
        let (Some(input), Some(output)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            return Err(std::io::ErrorKind::BrokenPipe.into());
        };
        input.write_all(&[&(message.len() as u64).to_le_bytes(), message].concat())?;
        let (mut length, mut reply) = ([0; 8], Vec::new());
        output.read_exact(&mut length)?;
        output.take(u64::from_le_bytes(length)).read_to_end(&mut reply).map(|_| reply)
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

impl Script {
    /// Functions that `exchange` reaches, through `answer` in [`SOURCE`].
    pub fn new(
        exchange: impl Fn(&[u8]) -> Result<Vec<u8>> + Send + Sync + 'static,
        path: Option<PathBuf>,
    ) -> Result<Self> {
        let script = Self { exchange: Arc::new(exchange), names: Vec::new(), path };
        Ok(Self { names: script.ask("names", "", &[])??.get()?, ..script })
    }

    /// Runs a file in the Python that `OPDOCK_PYTHON` names, or else in `python`.
    pub fn open(path: &Path, python: &OsStr) -> Result<Self> {
        let open = || {
            ensure!(std::fs::metadata(path)?.is_file(), OSError, "it is not a regular file");
            let python = std::env::var_os("OPDOCK_PYTHON")
                .filter(|it| !it.is_empty())
                .unwrap_or(python.into());
            let advice = format!(
                "`{}` must be a Python with NumPy, and OPDOCK_PYTHON can name another",
                python.display()
            );
            let mut command = Command::new(python);
            command.args(["-B", "-c", SOURCE]).arg(path).env("PYTHONSAFEPATH", "1");
            let child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context(|| &advice)?;
            let interpreter = Mutex::new(Interpreter(child));
            let exchange = move |message: &[u8]| {
                lock(&interpreter)
                    .exchange(message)
                    .map_err(|_| error!(OSError, "Python has ended; {advice}"))
            };
            Self::new(exchange, Some(path.into()))
        };
        open().context(|| format!("cannot run {}", path.display()))
    }

    /// The inner error is an exception that the author's function raised.
    pub(crate) fn ask(&self, question: &str, op: &str, inputs: &[Value]) -> Result<Result<Value>> {
        let mut data = Vec::new();
        let text =
            json::stringify(&(question, op, describe(&inputs.into(), &mut data)?).into(), None)?;
        let reply = (self.exchange)(
            &[&(text.len() as u64).to_le_bytes(), text.as_bytes(), &data].concat(),
        )?;
        let parts = reply
            .split_first_chunk()
            .and_then(|(len, rest)| rest.split_at_checked(usize::from_le_bytes(*len)));
        let (text, data) = parts.ok_or("Python's answer is cut short")?;
        let reply: Map = json::parse(&String::from_utf8_lossy(text))?.get()?;
        Ok(match (reply.get("answer")?, reply.get("error")?) {
            (Some(answer), _) => with_tensors(answer, data),
            (_, failure) => {
                let (kind, text): (String, String) = Value::from(failure.cloned()).get()?;
                let kind = if kind == "NotImplementedError" { &kind } else { "RuntimeError" };
                Err(Error::new(kind, &text))
            }
        })
    }
}
