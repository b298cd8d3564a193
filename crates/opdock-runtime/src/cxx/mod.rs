//! The reference's C++ symbols, which TVM's libraries import.
//!
//! The functions are in `bridge.cc`. Their mangled names are given here, because the linker hides
//! those that C++ defines inside a Rust library.

use crate::entry;
use opdock_abi::*;
use opdock_core::internal::{guard, prefix_word};
use opdock_core::{Call, Function, Module, Result, Value, error, registry};
use std::ffi::CString;

/// The address of C++ code that only C++ may call.
pub type Code = unsafe extern "C" fn();

/// Passes each mangled function, with the one in `bridge.cc` that does its job, to `$with`.
#[doc(hidden)]
#[macro_export]
macro_rules! cxx_functions {
    ($($with:ident)::+) => {
        $($with)::+! {
            "_ZN3tvm3ffi4json5ParseERKNS0_6StringEPS2_" => opdock_cxx_parse,
            "_ZN3tvm3ffi4json9StringifyERKNS0_3AnyERKNS0_8OptionalIivEE" => opdock_cxx_stringify,
            "_ZN3tvm3ffi4json9StringifyERKNS0_3AnyENS0_8OptionalIivEE" => opdock_cxx_old_stringify,
            "_ZN3tvm3ffi6Module12LoadFromFileERKNS0_6StringE" => opdock_cxx_load,
            "_ZN3tvm3ffi6Module19VisitContextSymbolsERKNS0_13TypedFunctionIFvNS0_6StringEPvEEE" => opdock_cxx_visit_context,
            "_ZN3tvm3ffi9ModuleObj11GetFunctionERKNS0_6StringEb" => opdock_cxx_find_function,
            "_ZN3tvm3ffi9ModuleObj18ImplementsFunctionERKNS0_6StringEb" => opdock_cxx_find_implements,
            "_ZN3tvm3ffi9ModuleObj14GetFunctionDocERKNS0_6StringEb" => opdock_cxx_find_doc,
            "_ZN3tvm3ffi9ModuleObj19GetFunctionMetadataERKNS0_6StringEb" => opdock_cxx_find_metadata,
            "_ZN3tvm3ffi9ModuleObj12ImportModuleERKNS0_6ModuleE" => opdock_cxx_import,
            "_ZN3tvm3ffi9ModuleObj12ClearImportsEv" => opdock_cxx_clear_imports,
            "_ZN3tvm3ffi8DeepCopyERKNS0_3AnyE" => opdock_cxx_deep_copy,
            "_ZN3tvm3ffi9ReprPrintERKNS0_3AnyE" => opdock_cxx_repr,
            "_ZN3tvm3ffi13RecursiveHashERKNS0_3AnyE" => opdock_cxx_hash,
            "_ZN3tvm3ffi11RecursiveEqERKNS0_3AnyES3_" => opdock_cxx_eq,
            "_ZN3tvm3ffi11RecursiveLtERKNS0_3AnyES3_" => opdock_cxx_lt,
            "_ZN3tvm3ffi11RecursiveLeERKNS0_3AnyES3_" => opdock_cxx_le,
            "_ZN3tvm3ffi11RecursiveGtERKNS0_3AnyES3_" => opdock_cxx_gt,
            "_ZN3tvm3ffi11RecursiveGeERKNS0_3AnyES3_" => opdock_cxx_ge,
            "_ZN3tvm3ffi11ToJSONGraphERKNS0_3AnyES3_" => opdock_cxx_to_graph,
            "_ZN3tvm3ffi13FromJSONGraphERKNS0_3AnyE" => opdock_cxx_from_graph,
            "_ZN3tvm3ffi14StructuralHash4HashERKNS0_3AnyEbb" => opdock_cxx_structural_hash,
            "_ZN3tvm3ffi15StructuralEqual5EqualERKNS0_3AnyES4_bb" => opdock_cxx_structural_equal,
            "_ZN3tvm3ffi15StructuralEqual16GetFirstMismatchERKNS0_3AnyES4_bb" => opdock_cxx_first_mismatch,
            "_ZN3tvm3ffi17VisitErrorContext15FindAccessPathsERKNS0_9ObjectRefERKS1_b" => opdock_cxx_find_paths,
        }
    };
}

macro_rules! declare {
    ($($mangled:literal => $name:ident,)*) => {
        #[allow(missing_docs, reason = "each is named after the symbol that it stands for")]
        unsafe extern "C" {
            $(pub fn $name();)*
        }

        const FUNCTIONS: &[(&str, Code)] = &[$(($mangled, $name)),*];
    };
}
cxx_functions!(declare);

unsafe extern "C" {
    fn opdock_cxx_ask(
        module: *mut c_void,
        args: *const TVMFFIAny,
        count: i32,
        result: *mut TVMFFIAny,
    ) -> c_int;
    fn opdock_cxx_kind();
    fn opdock_cxx_property_mask();
    fn opdock_cxx_function();
    fn opdock_cxx_implements();
    fn opdock_cxx_doc();
    fn opdock_cxx_metadata();
    fn opdock_cxx_write_to_file();
    fn opdock_cxx_write_formats();
    fn opdock_cxx_save();
    fn opdock_cxx_source();

    #[link_name = "_ZTVN10__cxxabiv117__class_type_infoE"]
    static CLASS_TYPE_INFO_VTABLE: [usize; 3];
}

/// A C++ `type_info`. C++ compares these by name, so a process may have several for one type.
#[repr(C)]
pub struct TypeInfo(*const usize, *const c_char);

// SAFETY: both pointers are to static data that is never written.
unsafe impl Sync for TypeInfo {}

impl TypeInfo {
    /// The `type_info` of `tvm::ffi::ModuleObj`.
    pub const fn of_module() -> Self {
        Self(
            (&raw const CLASS_TYPE_INFO_VTABLE).cast::<usize>().wrapping_add(2),
            c"N3tvm3ffi9ModuleObjE".as_ptr(),
        )
    }
}

/// The vtable of `tvm::ffi::ModuleObj`, which is also that of our own modules.
#[repr(C)]
pub struct VTable {
    offset_to_top: isize,
    type_info: &'static TypeInfo,
    functions: [Code; 12],
}

impl VTable {
    /// A vtable whose entries call the runtime's `ffi.Module*` and `opdock.Module*` functions.
    pub const fn of_module() -> Self {
        let functions: [Code; 12] = [
            opdock_cxx_kind,
            opdock_cxx_property_mask,
            opdock_cxx_function,
            opdock_cxx_implements,
            opdock_cxx_doc,
            opdock_cxx_metadata,
            opdock_cxx_write_to_file,
            opdock_cxx_write_formats,
            opdock_cxx_save,
            opdock_cxx_source,
            opdock_cxx_import,
            opdock_cxx_clear_imports,
        ];
        Self { offset_to_top: 0, type_info: &TYPE_INFO, functions }
    }
}

static TYPE_INFO: TypeInfo = TypeInfo::of_module();
static VTABLE: VTable = VTable::of_module();

/// The vtable pointer that goes in the word before the header of each of our modules.
pub(crate) fn module_vtable() -> *const c_void {
    VTABLE.functions.as_ptr().cast()
}

/// Each mangled C++ symbol, with its address.
pub(crate) fn symbols() -> Vec<(&'static str, *mut c_void)> {
    let data = [
        ("_ZTVN3tvm3ffi9ModuleObjE", (&raw const VTABLE) as *mut c_void),
        ("_ZTIN3tvm3ffi9ModuleObjE", (&raw const TYPE_INFO) as _),
    ];
    FUNCTIONS.iter().map(|(name, code)| (*name, *code as *mut c_void)).chain(data).collect()
}

/// Wraps a C++ module's virtual functions in one function that takes a method's name first.
pub(crate) fn methods_of(module: &Module) -> Result<Function> {
    let start = prefix_word(module.as_object().as_raw()).cast();
    // SAFETY: the object starts at its vtable pointer, and the function keeps it alive.
    let ask = unsafe { Function::from_extern(opdock_cxx_ask, start, module.clone()) };
    Ok(Function::variadic(move |call: Call<'_>| {
        // C++ wants the method's name as a C string, and its arguments in their owned forms.
        let method = CString::new(call.arg::<String>(0)?).unwrap_or_default();
        let text = |at| call.arg::<Value>(at).unwrap_or_else(|_| "".into());
        ask.call((method.as_ptr().cast_mut().cast::<c_void>(), text(1), text(2)))
    }))
}

/// The runtime's functions that C++ calls. It must match `Hooks` in `bridge.cc`.
#[repr(C)]
struct Hooks {
    call_global:
        unsafe extern "C" fn(*const c_char, *const TVMFFIAny, i32, *mut TVMFFIAny) -> c_int,
    to_owned: unsafe extern "C" fn(*const TVMFFIAny, *mut TVMFFIAny) -> c_int,
    release: unsafe extern "C" fn(TVMFFIObjectHandle) -> c_int,
    take_error: unsafe extern "C" fn(*mut TVMFFIObjectHandle),
    raise: unsafe extern "C" fn(TVMFFIObjectHandle),
    raise_text: unsafe extern "C" fn(*const c_char, *const c_char),
}

unsafe extern "C" fn call_global(
    name: *const c_char,
    args: *const TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: the bridge passes a C string, valid arguments, and an empty result.
    guard(|| unsafe {
        let name = String::from_utf8_lossy(entry::c_text(name));
        // Of the functions that the bridge calls, only those of `reflect` can be missing.
        let missing = || error!(RuntimeError, "`{name}` needs opdock's `reflect` feature");
        let function = registry::find(&name).ok_or_else(missing)?;
        result.write(
            function
                .call_unchecked(Value::borrow_raw(slice_or_empty(args, count as usize)))?
                .into_raw(),
        );
        Ok(())
    })
}

/// Goes through the table of entry points, since in a guest the other runtime holds the error.
unsafe extern "C" fn take_error(out: *mut TVMFFIObjectHandle) {
    // SAFETY: the bridge passes the address of a local handle as `out`.
    _ = unsafe { opdock_core::internal::calls::TVMFFIErrorMoveFromRaised(out) };
}

/// The bridge finds this by name. It is a constant, since C++ may call before anything has run.
#[unsafe(export_name = "opdock_cxx_hooks")]
static HOOKS: Hooks = Hooks {
    call_global,
    to_owned: entry::TVMFFIAnyViewToOwnedAny,
    release: entry::TVMFFIObjectDecRef,
    take_error,
    raise: entry::TVMFFIErrorSetRaised,
    raise_text: entry::TVMFFIErrorSetRaisedFromCStr,
};

/// Defines each mangled function as a jump, which leaves no frame in an exception's way.
#[doc(hidden)]
#[macro_export]
macro_rules! export_cxx_functions {
    ($($mangled:literal => $name:ident,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(export_name = $mangled)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::std::arch::naked_asm!("jmp {}", sym $crate::cxx::$name);
            #[cfg(target_arch = "aarch64")]
            ::std::arch::naked_asm!("b {}", sym $crate::cxx::$name);
        }
    )*};
}

/// Makes the binary define the C++ symbols.
#[doc(hidden)]
#[macro_export]
macro_rules! export_cxx {
    () => {
        const _: () = {
            use $crate::cxx::{TypeInfo, VTable};
            use $crate::export_cxx_functions;

            #[unsafe(export_name = "_ZTVN3tvm3ffi9ModuleObjE")]
            static VTABLE: VTable = VTable::of_module();
            #[unsafe(export_name = "_ZTIN3tvm3ffi9ModuleObjE")]
            static TYPE_INFO: TypeInfo = TypeInfo::of_module();

            $crate::cxx_functions!(export_cxx_functions);
        };
    };
}
