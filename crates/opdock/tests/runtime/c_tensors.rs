//! Both forms of DLPack, in both directions, through the C functions.

use crate::support::{c, out};
use opdock::abi::*;
use opdock::{DType, Device, Object, Result, Tensor};
use opdock_testkit::assert_fails;
use std::cell::Cell;
use std::ptr::null_mut;

/// Somebody else's memory: the numbers 0 to 15, and how often they have been released.
#[repr(C, align(64))]
struct Producer {
    numbers: [i32; 16],
    releases: Cell<u32>,
}

impl Producer {
    fn new() -> Self {
        Self { numbers: std::array::from_fn(|at| at as i32), releases: Cell::new(0) }
    }

    fn describe(&self, shape: &[i64], strides: Option<&[i64]>, byte_offset: u64) -> DLTensor {
        DLTensor {
            data: std::ptr::from_ref(self).cast_mut().cast(),
            device: Device::CPU.into(),
            ndim: shape.len() as i32,
            dtype: DType::I32.into(),
            shape: shape.as_ptr().cast_mut(),
            strides: strides.map_or(null_mut(), |strides| strides.as_ptr().cast_mut()),
            byte_offset,
        }
    }
}

fn versioned(dl_tensor: DLTensor, flags: u64) -> DLManagedTensorVersioned {
    unsafe extern "C" fn release(managed: *mut DLManagedTensorVersioned) {
        // SAFETY: `manager_ctx` points to a `Producer`, which outlives its tensors.
        unsafe { &*(*managed).manager_ctx.cast::<Producer>() }.releases.update(|count| count + 1);
    }
    let (version, manager_ctx) = (DLPACK_VERSION, dl_tensor.data);
    DLManagedTensorVersioned { version, manager_ctx, deleter: Some(release), flags, dl_tensor }
}

/// # Safety
/// `make` hands over a tensor.
unsafe fn tensor(make: impl FnOnce(*mut TVMFFIObjectHandle) -> Result<()>) -> Result<Tensor> {
    // SAFETY: a null handle is valid, and `make` stores one whose reference it hands over.
    Ok(unsafe { Object::from_raw(out(make)?) }.unwrap().downcast().unwrap())
}

#[test]
fn strides_offset_and_the_read_only_flag_survive_a_round_trip() -> Result<()> {
    let producer = Producer::new();
    let layout = producer.describe(&[2, 2], Some(&[1, 4]), 8);
    let mut managed = versioned(layout, DLPACK_FLAG_BITMASK_READ_ONLY);
    // SAFETY: the producer outlives the tensor, and what is exported is released once.
    unsafe {
        let ours = tensor(|made| c!(TVMFFITensorFromDLPackVersioned(&mut managed, 0, 0, made)))?;
        assert_eq!(ours.to_vec::<i32>()?, [2, 6, 3, 7]);
        let handle = ours.as_object().as_raw();
        assert_fails(out(|legacy| c!(TVMFFITensorToDLPack(handle, legacy))), &["read-only"]);

        let exported = out(|exported| c!(TVMFFITensorToDLPackVersioned(handle, exported)))?;
        assert_fails(ours.assume_exclusive().view_mut(), &["read-only"]);
        let DLManagedTensorVersioned { flags, dl_tensor: raw, deleter, .. } = *exported;
        assert_eq!((flags, raw.data, raw.byte_offset), (managed.flags, layout.data, 8));
        assert_eq!((*raw.strides.cast::<[i64; 2]>(), producer.releases.get()), ([1, 4], 0));
        deleter.unwrap()(exported);
    }
    assert_eq!(producer.releases.get(), 1);
    Ok(())
}

#[test]
fn the_legacy_form_may_lack_strides_and_a_deleter() -> Result<()> {
    let producer = Producer::new();
    let dl_tensor = producer.describe(&[2, 3], None, 0);
    let mut managed = DLManagedTensor { dl_tensor, manager_ctx: null_mut(), deleter: None };
    // SAFETY: the producer outlives the tensors, and what is exported is taken over again.
    unsafe {
        let first = tensor(|made| c!(TVMFFITensorFromDLPack(&mut managed, 64, 1, made)))?;
        let exported =
            out(|exported| c!(TVMFFITensorToDLPack(first.as_object().as_raw(), exported)))?;
        assert_eq!(*(*exported).dl_tensor.strides.cast::<[i64; 2]>(), [3, 1]);
        let mut second = tensor(|made| c!(TVMFFITensorFromDLPack(exported, 0, 0, made)))?;
        assert_eq!(second.as_slice::<i32>()?, [0, 1, 2, 3, 4, 5]);
        assert_fails(second.view_mut(), &["shared with another tensor"]);
        drop(second);
        assert!(first.as_object().is_unique());
    }
    Ok(())
}

#[test]
fn a_refused_tensor_stays_with_its_producer() {
    let producer = Producer::new();
    let mut future = versioned(producer.describe(&[2], None, 0), 0);
    future.version.major = 2;
    let refused = [
        (future, "DLPack 2"),
        (versioned(producer.describe(&[2], None, 4), 0), "aligned"),
        (versioned(producer.describe(&[2], Some(&[2]), 0), 0), "contiguous"),
        (versioned(producer.describe(&[-2], None, 0), 0), "negative"),
        (versioned(producer.describe(&[i64::MAX, 2], None, 0), 0), "too large"),
    ];
    for (mut managed, reason) in refused {
        // SAFETY: the pointers are valid.
        let outcome =
            unsafe { tensor(|made| c!(TVMFFITensorFromDLPackVersioned(&mut managed, 8, 1, made))) };
        assert_fails(outcome, &[reason]);
    }
    assert_eq!(producer.releases.get(), 0);
}

#[test]
fn a_view_keeps_its_source_and_its_flag() -> Result<()> {
    let source = Tensor::from_vec(vec![0, 1, 2, 3], &[4])?.into_read_only();
    let mut shape = [2];
    let layout = DLTensor { shape: shape.as_mut_ptr(), byte_offset: 8, ..*source.as_raw() };
    // SAFETY: the view lies within its source.
    let view = unsafe {
        tensor(|made| c!(TVMFFITensorCreateUnsafeView(source.as_object().as_raw(), &layout, made)))
    }?;
    drop(source);
    assert_eq!((view.as_slice::<i32>()?, view.is_read_only()), (&[2, 3][..], true));
    Ok(())
}
