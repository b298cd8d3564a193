//! `opdock-abi` against the real headers: every size, offset, constant and function.

use opdock::abi::{self, *};
use opdock_testkit::{prerequisite, repo, run, scratch};
use std::collections::BTreeSet;
use std::mem::offset_of;
use std::process::Command;

/// A C++ expression, and the value that Rust gives it.
type Fact = (String, i64);

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// Lists the facts of each struct. The pattern stops compiling if a field is left out.
macro_rules! layouts {
    ($($name:ident { $($field:ident)* })*) => {{
        let mut facts: Vec<(String, usize)> = Vec::new();
        $(
            let _complete = |$name { $($field: _),* }: $name| ();
            let name = stringify!($name);
            facts.push((format!("sizeof({name})"), size_of::<$name>()));
            facts.push((format!("alignof({name})"), align_of::<$name>()));
            $(
                let field = stringify!($field);
                facts.push((format!("offsetof({name}, {field})"), offset_of!($name, $field)));
                facts.push((format!("sizeof({name}::{field})"), size_of_field(|s: &$name| &s.$field)));
            )*
        )*
        facts
    }};
}

fn c_layouts() -> Vec<(String, usize)> {
    layouts! {
        DLPackVersion { major minor }
        DLDevice { device_type device_id }
        DLDataType { code bits lanes }
        DLTensor { data device ndim dtype shape strides byte_offset }
        DLManagedTensor { dl_tensor manager_ctx deleter }
        DLManagedTensorVersioned { version manager_ctx deleter flags dl_tensor }
        TVMFFIVersion { major minor patch }
        TVMFFIObject { combined_ref_count type_index __padding deleter }
        TVMFFIAny { type_index small_str_len v_uint64 }
        TVMFFIByteArray { data size }
        TVMFFIShapeCell { data size }
        TVMFFISeqCell { data size capacity data_deleter }
        TVMFFIErrorCell { kind message backtrace update_backtrace cause_chain extra_context }
        TVMFFIFunctionCell { safe_call cpp_call }
        TVMFFIOpaqueObjectCell { handle }
        TVMFFIObjectAllocHeader { delete_space }
        TVMFFICustomAllocator { allocate context }
        TVMFFIFieldInfo {
            name doc metadata flags size alignment offset getter setter default_value_or_factory
            field_static_type_index
        }
        TVMFFIMethodInfo { name doc metadata flags method }
        TVMFFITypeMetadata { doc creator total_size structural_eq_hash_kind }
        TVMFFITypeAttrColumn { data size begin_index }
        TVMFFITypeInfo {
            type_index type_depth type_key type_ancestors type_key_hash num_fields num_methods
            fields methods metadata
        }
        TVMParallelGroupEnv { sync_handle num_task }
    }
}

/// Only C++ declares a map's body, as members that follow the header.
fn map_layout() -> Vec<(String, usize)> {
    let _complete = |MapCell {
                         data: _,
                         size: _,
                         slots: _,
                         data_deleter: _,
                         fib_shift: _,
                         first: _,
                         last: _,
                     }| ();
    let members = [
        ("data_", offset_of!(MapCell, data)),
        ("size_", offset_of!(MapCell, size)),
        ("slots_", offset_of!(MapCell, slots)),
        ("data_deleter_", offset_of!(MapCell, data_deleter)),
        ("fib_shift_", offset_of!(MapCell, fib_shift)),
        ("iter_list_head_", offset_of!(MapCell, first)),
        ("iter_list_tail_", offset_of!(MapCell, last)),
    ];
    let offsets = members.map(|(member, at)| (format!("offsetof(MapCell, {member})"), at));
    let whole = [("sizeof(MapCell)".to_owned(), size_of::<MapCell>())];
    let after_header = |(expression, bytes)| (expression, size_of::<TVMFFIObject>() + bytes);
    offsets.into_iter().chain(whole).map(after_header).collect()
}

fn facts() -> Vec<Fact> {
    let layouts = c_layouts().into_iter().chain(map_layout());
    let mut facts: Vec<Fact> = layouts.map(|(text, bytes)| (text, bytes as i64)).collect();
    facts.extend(abi::CONSTANTS.iter().map(|(name, value)| (name.to_string(), *value)));
    facts.push(("MapCell::kNumJumpDists".into(), MAP_JUMPS.len() as i64));
    for (code, jump) in MAP_JUMPS.iter().enumerate() {
        facts.push((format!("MapCell::NextProbeLocation({code})"), jump.cast_signed()));
    }
    let TVMFFIVersion { major, minor, patch } = ABI_VERSION;
    for (part, number) in [("MAJOR", major), ("MINOR", minor), ("PATCH", patch)] {
        facts.push((format!("TVM_FFI_VERSION_{part}"), number.into()));
    }
    facts
}

#[test]
fn sizes_offsets_and_constants_match() {
    let Some(headers) = prerequisite("headers/0.1.16") else { return };
    let python = prerequisite("reference").unwrap().canonicalize().unwrap();
    let facts = facts();
    let lines: String = facts
        .iter()
        .map(|(text, _)| format!("printf(\"%lld\\n\", (long long)({text}));\n"))
        .collect();
    let folder = scratch();
    let [source, program] = ["facts.cc", "facts"].map(|name| folder.path().join(name));
    let text = format!(
        "#include <cstdio>\n#include <tvm/ffi/container/map.h>\n\
         #include <tvm/runtime/c_backend_api.h>\n\
         using MapCell = tvm::ffi::DenseMapBaseObj;\nint main() {{\n{lines}}}\n"
    );
    std::fs::write(&source, text).unwrap();
    run(Command::new(std::env::var_os("CXX").unwrap_or("c++".into()))
        .args(["-std=c++17", "-fno-access-control", "-Wno-invalid-offsetof", "-I"])
        .args([headers, "-I".into(), python.join("../tvm/include"), source, "-o".into()])
        .arg(&program));

    let output = run(&mut opdock_testkit::command(program));
    assert_eq!(output.lines().count(), facts.len());
    for ((expression, ours), theirs) in facts.iter().zip(output.lines()) {
        assert_eq!(ours.to_string(), theirs, "{expression}");
    }
}

#[test]
fn no_struct_is_left_out() {
    let checked: BTreeSet<String> = facts().into_iter().map(|(text, _)| text).collect();
    let mut count = 0;
    for file in std::fs::read_dir(repo("crates/opdock-abi/src")).unwrap() {
        let source = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for item in source.split("#[repr(C)]").skip(1) {
            let name = item.split_once("struct ").unwrap().1.split(' ').next().unwrap();
            // What opdock adds is in none of the reference's headers.
            let is_ours = name.starts_with("Opdock");
            assert!(
                is_ours || checked.contains(&format!("sizeof({name})")),
                "{name} is not checked"
            );
            count += 1;
        }
    }
    assert!(count > 20, "found only {count} structs");
}

macro_rules! arities {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty;)*) => {
        BTreeSet::from([$((stringify!($name), <[&str]>::len(&[$(stringify!($arg)),*]))),*])
    };
}

/// The name and the number of parameters of a C declaration.
fn declared_function(declaration: &str) -> (&str, usize) {
    let (before, parameters) = declaration.split_once('(').unwrap();
    let (mut depth, mut count) = (0, 1);
    for character in parameters.chars() {
        match character {
            '(' => depth += 1,
            ')' => depth -= 1,
            ',' if depth == 0 => count += 1,
            _ => {}
        }
    }
    let name = before.rsplit([' ', '*', '\n']).next().unwrap();
    (name, if [")", "void)"].contains(&parameters) { 0 } else { count })
}

#[test]
fn every_function_of_every_release_is_an_entry_point() {
    let ours = entry_points!(arities);
    for release in crate::support::RELEASES {
        let Some(headers) = prerequisite(&format!("headers/{release}")) else { return };
        let read = |name| std::fs::read_to_string(headers.join("tvm/ffi").join(name)).unwrap();
        let text = read("c_api.h") + &read("extra/c_env_api.h");
        let declarations = text.split("\nTVM_FFI_DLL ").skip(1);
        let theirs: BTreeSet<_> =
            declarations.map(|rest| declared_function(rest.split(';').next().unwrap())).collect();
        assert!(theirs.len() > 30, "found only {theirs:?}");
        let missing: Vec<_> = theirs.difference(&ours).collect();
        assert!(missing.is_empty(), "{release} declares {missing:?}");
    }
}
