//! New tensors.

use crate::stand_in::array::{Array, Strides, packed, shape_of, strides_of};
use crate::stand_in::constants::MemoryFormat;
use opdock_core::{Context, DType, Device, Result, ensure, error};
use smallvec::SmallVec;
use std::cmp::Reverse;

/// The four arguments that say what kind of tensor to make. The layout can only be the usual one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub(crate) dtype: Option<DType>,
    pub(crate) device: Option<Device>,
    pub(crate) is_pinned: bool,
}

impl Options {
    fn or_like(self, like: &Array) -> Self {
        Self {
            dtype: self.dtype.or(Some(like.dtype())),
            device: self.device.or(Some(like.device())),
            ..self
        }
    }

    pub(crate) fn allocate(self, shape: &[usize], strides: &[isize]) -> Result<Array> {
        Array::new(
            self.dtype.unwrap_or(DType::F32),
            shape,
            strides,
            self.device.unwrap_or(Device::CPU),
            self.is_pinned,
        )
    }
}

/// Strides that leave no gaps, for axes from the outermost to the innermost.
fn in_order(shape: &[usize], order: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(0, shape.len());
    let sizes: SmallVec<[_; 6]> = order.iter().map(|axis| shape[*axis]).collect();
    order.iter().zip(packed(&sizes)).for_each(|(axis, stride)| strides[*axis] = stride);
    strides
}

pub(super) fn strides_for(shape: &[usize], format: MemoryFormat) -> Result<Strides> {
    let MemoryFormat::ChannelsLast(rank) = format else { return Ok(packed(shape)) };
    ensure!(
        shape.len() == rank,
        ValueError,
        "that memory format needs {rank} axes, not the shape {shape:?}"
    );
    Ok(in_order(shape, &[0].into_iter().chain(2..rank).chain([1]).collect::<Vec<_>>()))
}

/// Whether two sets of strides put each element in the same place.
pub(super) fn is_laid_out(tensor: &Array, strides: &[isize]) -> bool {
    let mut axes = tensor.shape().iter().zip(tensor.strides().into_owned()).zip(strides);
    tensor.is_empty() || axes.all(|((size, own), wanted)| *size == 1 || own == *wanted)
}

/// The tensor's strides without their gaps. An axis that repeats one element keeps its place.
fn preserved(like: &Array) -> Strides {
    let (shape, strides) = like.layout();
    let places: SmallVec<[usize; 6]> =
        (0..shape.len()).filter(|axis| strides[*axis] != 0).collect();
    let (mut sorted, mut order) = (places.clone(), (0..shape.len()).collect::<SmallVec<[_; 6]>>());
    sorted.sort_by_key(|axis| Reverse((strides[*axis], shape[*axis])));
    places.iter().zip(sorted).for_each(|(place, axis)| order[*place] = axis);
    let dense = in_order(&shape, &order);
    if is_laid_out(like, &dense) { strides } else { dense }
}

pub(crate) fn empty(
    sizes: Vec<i64>,
    options: Options,
    format: Option<MemoryFormat>,
) -> Result<Array> {
    let shape = shape_of(&sizes)?;
    options.allocate(&shape, &strides_for(&shape, format.unwrap_or(MemoryFormat::Contiguous))?)
}

pub(crate) fn new_empty(like: Array, sizes: Vec<i64>, options: Options) -> Result<Array> {
    empty(sizes, options.or_like(&like), None)
}

pub(super) fn empty_like(
    like: Array,
    options: Options,
    format: Option<MemoryFormat>,
) -> Result<Array> {
    let strides = match format {
        None | Some(MemoryFormat::Preserve) => preserved(&like),
        Some(format) => strides_for(like.shape(), format)?,
    };
    options.or_like(&like).allocate(like.shape(), &strides)
}

pub(super) fn empty_strided(sizes: Vec<i64>, strides: Vec<i64>, options: Options) -> Result<Array> {
    options.allocate(&shape_of(&sizes)?, &strides_of(&strides))
}

/// A vector of the first `count` elements of a file. Writes reach the file only if it is shared.
pub(super) fn from_file(
    path: String,
    is_shared: Option<bool>,
    count: Option<i64>,
    options: Options,
) -> Result<Array> {
    let (dtype, shape, is_shared) = (
        options.dtype.unwrap_or(DType::F32),
        shape_of(&[count.unwrap_or(0)])?,
        is_shared == Some(true),
    );
    ensure!(
        options.device.is_none_or(Device::is_cpu) && !options.is_pinned,
        ValueError,
        "a file can only be mapped"
    );
    let bytes = dtype
        .bytes_for(shape[0])
        .ok_or_else(|| error!(ValueError, "{count:?} elements are too many"))?;
    let file = std::fs::File::options()
        .read(true)
        .write(is_shared)
        .create(is_shared)
        .open(&path)
        .context(|| &path)?;
    match file.metadata()?.len() {
        size if size >= bytes as u64 => {}
        _ if is_shared => file.set_len(bytes as u64)?,
        size => return Err(error!(ValueError, "{path} has {size} bytes, but {bytes} are needed")),
    }
    let mut mapping = memmap2::MmapOptions::new();
    mapping.len(bytes);
    // SAFETY: the mapping has the elements. As in PyTorch, the file must keep its length meanwhile.
    unsafe {
        let mut map = if is_shared { mapping.map_mut(&file) } else { mapping.map_copy(&file) }?;
        Array::lent((map.as_mut_ptr().cast(), Device::CPU, map), dtype, &shape, &[1], 0)
    }
}
