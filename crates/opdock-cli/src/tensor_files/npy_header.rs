//! The header of a `.npy` file: a Python dict with the dtype, the order and the shape.
//!
//! Only the flat dict of an array of numbers is parsed, so no header takes long to refuse.

use opdock::internal::excerpt;
use opdock::{Result, ensure, error, fail};
use std::io::Read;

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// All that the format's first version allows. Only the dtypes of records ever need more.
const MAX_BYTES: u64 = u16::MAX as u64;

pub struct Header {
    /// NumPy's name for the dtype, such as `<f4`.
    pub descriptor: String,
    pub is_fortran: bool,
    pub shape: Vec<usize>,
}

fn read_up_to(input: impl Read, count: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn between(open: char, text: &str, close: char) -> Option<&str> {
    text.trim().strip_prefix(open)?.strip_suffix(close)
}

impl Header {
    pub fn read(mut input: impl Read) -> Result<Self> {
        match &read_up_to(&mut input, MAGIC.len() as u64)?[..] {
            MAGIC => {}
            [] => fail!(ValueError, "it is empty"),
            [b'P', b'K', ..] => {
                fail!(ValueError, "it is a zip archive: if numpy.savez wrote it, name it .npz")
            }
            [0x1f, 0x8b, ..] => fail!(ValueError, "it is compressed: gunzip it first"),
            _ => fail!(
                ValueError,
                "it is not a .npy file, such as numpy.save writes\n  \
                 the other formats go by their names: .npz, .safetensors and .safetensors.index.json"
            ),
        }
        let damaged =
            |why: &str| error!(ValueError, "its .npy header is damaged or truncated: {why}");
        let mut take = |count| {
            let bytes = read_up_to(&mut input, count)?;
            (bytes.len() as u64 == count).then_some(bytes).ok_or_else(|| damaged("it ends early"))
        };
        let width = match take(2)?[..] {
            [1, 0] => 2,
            [2 | 3, 0] => 4,
            _ => return Err(damaged("its version is not 1.0, 2.0 or 3.0")),
        };
        let length = take(width)?.iter().rfold(0, |length, byte| length << 8 | u64::from(*byte));
        if length > MAX_BYTES {
            return Err(damaged(&format!(
                "it claims {length} bytes, and the limit is {MAX_BYTES}"
            )));
        }
        let text = take(length)?;
        let text = String::from_utf8_lossy(&text);
        ensure!(
            !text.contains("'descr': ["),
            TypeError,
            "it holds records, and a tensor holds numbers: save each field as an array"
        );
        Self::parse(&text.replace('"', "'")).ok_or_else(|| damaged(&excerpt(text.trim())))
    }

    /// Parses `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, in any order.
    fn parse(text: &str) -> Option<Self> {
        let (mut descriptor, mut is_fortran, mut shape) = (None, None, None);
        let mut rest = between('{', text, '}')?.trim();
        while !rest.is_empty() {
            let (key, after) = rest.split_once(':')?;
            let key = between('\'', key, '\'')?;
            let end =
                if key == "shape" { after.find(')').map(|at| at + 1) } else { after.find(',') };
            let (value, after) = after.split_at(end.unwrap_or(after.len()));
            match (key, value.trim()) {
                ("descr", _) => descriptor = between('\'', value, '\''),
                ("fortran_order", word @ ("True" | "False")) => is_fortran = Some(word == "True"),
                ("shape", _) => {
                    let sizes = between('(', value, ')')?.trim().split_terminator(',');
                    // Python 2 wrote `2L`.
                    shape =
                        sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect();
                }
                _ => return None,
            }
            rest = after.trim().trim_start_matches(',');
        }
        Some(Self { descriptor: descriptor?.to_owned(), is_fortran: is_fortran?, shape: shape? })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let descriptor = &self.descriptor;
        let order = if self.is_fortran { "True" } else { "False" };
        let sizes: String = self.shape.iter().map(|size| format!("{size},")).collect();
        let text =
            format!("{{'descr': '{descriptor}', 'fortran_order': {order}, 'shape': ({sizes}), }}");
        // The data starts at a multiple of 64 bytes, after a newline.
        let before = MAGIC.len() + 4;
        let length = (before + text.len() + 1).next_multiple_of(64) - before;
        let Ok(stored) = u16::try_from(length) else {
            fail!(ValueError, "a .npy file cannot hold {} axes", self.shape.len());
        };
        let text = format!("{text:0$}\n", length - 1);
        Ok([MAGIC, &[1, 0], &stored.to_le_bytes(), text.as_bytes()].concat())
    }
}
