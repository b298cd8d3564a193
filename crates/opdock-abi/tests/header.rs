//! The C header agrees with the Rust definitions, and can sit beside the reference's headers.

use opdock_abi::*;
use opdock_testkit::{prerequisite, repo, run, scratch};
use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

#[track_caller]
fn compile(compiler: &str, name: &str, source: &str, flags: &[&str]) {
    let folder = scratch();
    let file = folder.path().join(name);
    std::fs::write(&file, source).unwrap();
    let mut command = Command::new(compiler);
    command.args(["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I"]);
    run(command.arg(repo("crates/opdock-abi/include")).args(flags).arg(file));
}

fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

#[test]
fn layouts_and_constants_match() {
    let mut facts: Vec<_> =
        CONSTANTS.iter().map(|&(name, value)| (name.to_owned(), value)).collect();
    macro_rules! layouts {
        ($($name:ident: $($field:ident)*;)*) => {$(
            let name = stringify!($name);
            facts.push((format!("sizeof({name})"), size_of::<$name>() as i64));
            $(
                let (field, size) = (stringify!($field), size_of_field(|it: &$name| &it.$field));
                facts.push((format!("offsetof({name}, {field})"), offset_of!($name, $field) as i64));
                facts.push((format!("sizeof((({name}*)0)->{field})"), size as i64));
            )*
        )*};
    }
    layouts! {
        DLPackVersion: major minor;
        DLDevice: device_type device_id;
        DLDataType: code bits lanes;
        DLTensor: data device ndim dtype shape strides byte_offset;
        DLManagedTensor: dl_tensor manager_ctx deleter;
        DLManagedTensorVersioned: version manager_ctx deleter flags dl_tensor;
        TVMFFIVersion: major minor patch;
        TVMFFIObject: combined_ref_count type_index deleter;
        TVMFFIAny: type_index small_str_len v_uint64;
        TVMFFIByteArray: data size;
        TVMFFIShapeCell: data size;
        TVMFFISeqCell: data size capacity data_deleter;
        TVMFFIErrorCell: kind message backtrace update_backtrace cause_chain extra_context;
        TVMFFIFunctionCell: safe_call cpp_call;
        TVMFFIOpaqueObjectCell: handle;
        TVMFFIObjectAllocHeader: delete_space;
        TVMFFICustomAllocator: allocate context;
        TVMFFIFieldInfo: name doc metadata flags size alignment offset getter setter
            default_value_or_factory field_static_type_index;
        TVMFFIMethodInfo: name doc metadata flags method;
        TVMFFITypeMetadata: doc creator total_size structural_eq_hash_kind;
        TVMFFITypeAttrColumn: data size begin_index;
        TVMFFITypeInfo: type_index type_depth type_key type_ancestors type_key_hash num_fields
            num_methods fields methods metadata;
        TVMParallelGroupEnv: sync_handle num_task;
        OpdockThreadPool: parallel_for threads;
    }
    let mut source = C_HEADER.to_owned();
    for (expression, value) in facts {
        writeln!(source, "_Static_assert({expression} == {value}, \"{expression}\");").unwrap();
    }
    compile("cc", "layouts.c", &source, &["-std=c11"]);
}

/// A type of the list of entry points, as C++ spells it.
fn cpp_type(rust: &str) -> String {
    let inside = |start, end| rust.strip_prefix(start)?.strip_suffix(end);
    if let Some(inner) = inside("Option<", ">") {
        return cpp_type(inner);
    } else if let Some(inner) = inside("*mut", "") {
        return format!("{}*", cpp_type(inner));
    } else if let Some(inner) = inside("*const", "") {
        return format!("{} const*", cpp_type(inner));
    } else if let Some(param) = inside("unsafeextern\"C\"fn(", ")->c_int") {
        return format!("Pointer<int({})>", cpp_type(param));
    }
    let name = match rust {
        "()" | "c_void" => "void",
        "c_int" | "i32" => "int",
        "c_char" => "char",
        "u64" => "uint64_t",
        "TVMFFIDeleter" => "Pointer<void(void*)>",
        name => name,
    };
    name.to_owned()
}

#[test]
fn prototypes_match() {
    let mut source = format!("{C_HEADER}template <class T> using Pointer = T*;\n");
    let spell = |rust: &str| cpp_type(&rust.replace(char::is_whitespace, ""));
    macro_rules! prototypes {
        ($(fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty;)*) => {$(
            let params = <[String]>::join(&[$(spell(stringify!($type))),*], ", ");
            let (name, ret) = (stringify!($name), spell(stringify!($ret)));
            writeln!(source, "Pointer<{ret}({params})> is_{name} = {name};").unwrap();
        )*};
    }
    entry_points!(prototypes);
    kernel_services!(prototypes);
    compile("c++", "prototypes.cc", &source, &["-std=c++17"]);
}

#[test]
fn sits_beside_the_reference_headers() {
    let Some(headers) = prerequisite("headers/0.1.16") else { return };
    let flags = ["-isystem", headers.to_str().unwrap(), "-DOPDOCK_SYSTEM_LIB=\"demo_\""];
    let body =
        "OPDOCK_DOC(one, \"One.\") OPDOCK_EXPORT(one) { *result = opdock_int(1); return 0; }";
    for [first, second] in [
        ["opdock.h", "dlpack/dlpack.h"],
        ["dlpack/dlpack.h", "opdock.h"],
        ["tvm/ffi/extra/c_env_api.h", "opdock.h"],
    ] {
        let source = format!("#include <{first}>\n#include <{second}>\n{body}\n");
        compile("cc", "both.c", &source, &flags);
        compile("c++", "both.cc", &source, &flags);
    }
}
