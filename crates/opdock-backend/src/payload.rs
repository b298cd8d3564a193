//! The form in which TVM saves a module of OpenCL or CUDA kernels.
//!
//! Numbers are little-endian, and every list and string starts with its length in 64 bits. The
//! format's name comes first, then a list of kernels, then the code. A kernel has its name twice,
//! a list of 4-byte dtypes, a list of launch tags, and a list of 32-bit tags for its parameters.

use opdock_core::{Context, DType, Result, error};

/// A saved device module.
#[derive(Debug, PartialEq, Eq)]
pub struct Payload<'a> {
    /// The format of the code, such as `cl`, `cuda` or `ptx`.
    pub format: &'a str,
    /// The kernels in the code.
    pub kernels: Vec<Kernel>,
    /// Source text or a binary.
    pub code: &'a [u8],
}

/// How host code calls one kernel: with its parameters, and then a number for each launch tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Its name in the code.
    pub name: String,
    /// The type of each parameter. A pointer's is `handle`.
    pub params: Vec<DType>,
    /// What each further argument sets, such as `blockIdx.x`.
    pub launch_tags: Vec<String>,
    /// Not zero for a parameter that is passed in a special way.
    pub param_tags: Vec<i32>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let left = self.0.len();
        let taken = self.0.split_off(..count);
        taken.ok_or_else(|| error!(ValueError, "it needs {count} more bytes, but {left} are left"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().unwrap_or([0; N]))
    }

    fn length(&mut self) -> Result<usize> {
        Ok(u64::from_le_bytes(self.array()?).try_into().unwrap_or(usize::MAX))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }

    fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| error!(ValueError, "a name is not UTF-8"))
    }

    /// Grows item by item, so that a false length runs out of input and not of memory.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.length()?).map(|_| item(self)).collect()
    }

    fn kernel(&mut self) -> Result<Kernel> {
        let (name, _again) = (self.text()?.to_owned(), self.text()?);
        let dtype = |[code, bits, low, high]: [u8; 4]| {
            DType::new(code, bits, u16::from_le_bytes([low, high]))
        };
        Ok(Kernel {
            name,
            params: self.list(|reader| reader.array().map(dtype))?,
            launch_tags: self.list(|reader| reader.text().map(str::to_owned))?,
            param_tags: self.list(|reader| reader.array().map(i32::from_le_bytes))?,
        })
    }
}

impl<'a> Payload<'a> {
    /// Reads a saved module, without copying its code.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let mut read = || -> Result<Self> {
            let (format, kernels) = (reader.text()?, reader.list(Reader::kernel)?);
            Ok(Self { format, kernels, code: reader.bytes()? })
        };
        read().context(|| "the device module is damaged")
    }

    /// The inverse of [`Payload::parse`].
    pub fn to_bytes(&self) -> Vec<u8> {
        fn list<T>(items: &[T], item: impl Fn(&T) -> Vec<u8>) -> Vec<u8> {
            let length = (items.len() as u64).to_le_bytes();
            length.into_iter().chain(items.iter().flat_map(item)).collect()
        }
        let sized = |bytes: &[u8]| [&(bytes.len() as u64).to_le_bytes(), bytes].concat();
        let dtype = |it: &DType| [[it.code(), it.bits()], it.lanes().to_le_bytes()].concat();
        let kernels = list(&self.kernels, |kernel| {
            [
                sized(kernel.name.as_bytes()).repeat(2),
                list(&kernel.params, dtype),
                list(&kernel.launch_tags, |tag| sized(tag.as_bytes())),
                list(&kernel.param_tags, |tag| tag.to_le_bytes().into()),
            ]
            .concat()
        });
        [sized(self.format.as_bytes()), kernels, sized(self.code)].concat()
    }
}
