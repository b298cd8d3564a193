//! Allocating, copying and freeing objects that have nothing but their reflected fields.

use crate::hooks;
use opdock_core::abi::*;
use opdock_core::internal::release;
use opdock_core::types::{Field, TypeInfo};
use opdock_core::{Error, Function, Object, Result, Value, ensure, error};
use std::alloc::{Layout, alloc_zeroed, dealloc};

/// What a field's bytes own.
#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Plain,
    Value,
    Object,
    /// A C++ type that a base class declares. Only its getter and its setter understand it.
    Foreign,
}

impl Contents {
    #[allow(non_upper_case_globals, reason = "C names")]
    fn of(field: Field) -> Self {
        match (field.as_raw().field_static_type_index, field.as_raw().size) {
            (kTVMFFIInt..=kTVMFFIDevice, _) => Self::Plain,
            (kTVMFFIAny | kTVMFFINone | kTVMFFIStaticObjectBegin.., 16) => Self::Value,
            (kTVMFFIAny | kTVMFFIStaticObjectBegin.., 8) => Self::Object,
            _ => Self::Foreign,
        }
    }
}

/// The layout and the fields of a class's objects. It is never freed, and each object points to it.
struct Blueprint {
    info: TypeInfo,
    layout: Layout,
    fields: Vec<(Field, Contents)>,
}

/// Comes before the header. The second word is zero, as before all of opdock's objects.
#[repr(C, align(16))]
struct Prefix(&'static Blueprint, usize);

fn address(header: TVMFFIObjectHandle, field: Field) -> *mut u8 {
    header.cast::<u8>().wrapping_offset(field.as_raw().offset as isize)
}

impl Blueprint {
    fn allocate(&'static self) -> Result<Object> {
        let header = TVMFFIObject {
            combined_ref_count: 1 << 32 | 1,
            type_index: self.info.index(),
            __padding: 0,
            deleter: Some(delete),
        };
        let no_memory = || Error::out_of_memory(format_args!("a `{:?}`", self.info));
        // SAFETY: the layout has room for the prefix and the header, and we own the one reference.
        let object = unsafe {
            let prefix = alloc_zeroed(self.layout).cast::<Prefix>();
            if prefix.is_null() {
                return Err(no_memory());
            }
            prefix.write(Prefix(self, 0));
            let handle = prefix.add(1).cast::<TVMFFIObject>();
            handle.write(header);
            Object::from_raw(handle)
        };
        object.ok_or_else(no_memory)
    }

    fn copy(&'static self, original: &Object) -> Result<Object> {
        ensure!(
            original.type_info()?.is_a(self.info),
            TypeError,
            "{original:?} is not a `{:?}`",
            self.info
        );
        let copy = self.allocate()?;
        for &(field, contents) in &self.fields {
            let (from, to) = (address(original.as_raw(), field), address(copy.as_raw(), field));
            // SAFETY: both objects have the field, as `contents` says, and only we have the copy.
            unsafe {
                match contents {
                    Contents::Plain => to.copy_from(from, field.as_raw().size as usize),
                    Contents::Value => (*to.cast::<Value>()).clone_from(&*from.cast()),
                    Contents::Object => (*to.cast::<Option<Object>>()).clone_from(&*from.cast()),
                    Contents::Foreign => field.set(&copy, &field.get(original)?)?,
                }
            }
        }
        Ok(copy)
    }
}

unsafe extern "C" fn delete(header: *mut c_void, flags: c_int) {
    // SAFETY: `allocate` made the object, and each phase runs once. A field is emptied as it is
    // released, since two fields may be names for the same memory.
    unsafe {
        let prefix = header.cast::<Prefix>().sub(1);
        let blueprint = (*prefix).0;
        if flags & kTVMFFIObjectDeleterFlagBitMaskStrong != 0 {
            for &(field, contents) in &blueprint.fields {
                let field = address(header.cast(), field);
                match contents {
                    Contents::Value => release(field.cast::<Value>().replace(Value::NONE)),
                    Contents::Object => {
                        release(field.cast::<Option<Object>>().replace(None).into())
                    }
                    Contents::Plain | Contents::Foreign => {}
                }
            }
        }
        if flags & kTVMFFIObjectDeleterFlagBitMaskWeak != 0 {
            dealloc(prefix.cast(), blueprint.layout);
        }
    }
}

/// Gives a type the hooks that make an empty object of `size` bytes, and a shallow copy.
///
/// # Safety
/// The type has all its fields, and zeroed memory is a valid object of it.
pub(super) unsafe fn provide(info: TypeInfo, size: usize) -> Result<()> {
    let body = size_of::<TVMFFIObject>() as i64..=size as i64;
    let fits = |field: &TVMFFIFieldInfo| {
        body.contains(&field.offset) && body.contains(&field.offset.saturating_add(field.size))
    };
    let layout =
        Layout::from_size_align(size.saturating_add(size_of::<Prefix>()), align_of::<Prefix>())
            .ok()
            .filter(|_| !body.is_empty() && info.fields().all(|field| fits(field.as_raw())))
            .ok_or_else(|| {
                error!(ValueError, "the fields of `{info:?}` do not fit in {size} bytes")
            })?;
    let fields = info.fields().map(|field| (field, Contents::of(field))).collect();
    let blueprint = &*Box::leak(Box::new(Blueprint { info, layout, fields }));
    let new = Function::new(|| blueprint.allocate());
    let copy = Function::new(|original: &Object| blueprint.copy(original));
    // SAFETY: the first function makes an empty object of the type and the second a shallow copy,
    // as readers of these hooks expect.
    unsafe {
        hooks::NEW.0.set(info.index(), &new.into())?;
        hooks::SHALLOW_COPY.0.set(info.index(), &copy.into())
    }
}
