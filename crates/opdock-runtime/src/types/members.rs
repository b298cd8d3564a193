//! Keeps copies of the fields, methods and metadata that libraries register.

use super::description::Part;
use super::staging::describe;
use super::store;
use opdock_abi::*;
use opdock_core::{Result, Value};

/// # Safety
/// The pointers in `field` are valid, and its functions and offset suit the type.
pub(crate) unsafe fn add_field(index: i32, field: &TVMFFIFieldInfo) -> Result<()> {
    let mut field = *field;
    // SAFETY: the caller keeps the field's texts, default and setter valid during the call.
    unsafe {
        let kept = &mut store().kept;
        for text in [&mut field.name, &mut field.doc, &mut field.metadata] {
            *text = kept.text(text.as_slice());
        }
        let has_default = field.flags & kTVMFFIFieldFlagBitMaskHasDefault != 0;
        let default = [if has_default { field.default_value_or_factory } else { TVMFFIAny::NONE }];
        field.default_value_or_factory = kept.value(&Value::borrow_raw(&default)[0]);
        if field.flags & kTVMFFIFieldFlagBitSetterIsFunctionObj != 0 {
            kept.value(
                &Value::borrow_raw(&[TVMFFIAny::from_ptr(kTVMFFIFunction, field.setter)])[0],
            );
        }
    }
    describe(index, Part::Field(field))
}

/// # Safety
/// The pointers in `method` are valid.
pub(crate) unsafe fn add_method(index: i32, method: &TVMFFIMethodInfo) -> Result<()> {
    let mut method = *method;
    // SAFETY: the caller keeps the method's texts and function valid during the call.
    unsafe {
        let kept = &mut store().kept;
        for text in [&mut method.name, &mut method.doc, &mut method.metadata] {
            *text = kept.text(text.as_slice());
        }
        method.method = kept.value(&Value::borrow_raw(&[method.method])[0]);
    }
    describe(index, Part::Method(method))
}

/// # Safety
/// The pointers in `metadata` are valid, and its creator makes objects of the type.
pub(crate) unsafe fn set_metadata(index: i32, metadata: &TVMFFITypeMetadata) -> Result<()> {
    // SAFETY: the caller keeps `doc` valid during the call, and the copy is never freed.
    let copy = unsafe {
        let kept = &mut store().kept;
        let doc = kept.text(metadata.doc.as_slice());
        &*kept.slice(vec![TVMFFITypeMetadata { doc, ..*metadata }])
    };
    describe(index, Part::Metadata(copy))
}
