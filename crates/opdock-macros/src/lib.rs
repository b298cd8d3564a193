//! Attributes and derives for opdock plugins. Use them through `opdock-core` or `opdock`.

#![forbid(unsafe_code)]

mod class;
mod export;
mod function;
mod op;

use proc_macro::TokenStream;
use quote::quote;

/// Exports a function from a plugin, with its signature and doc comment as metadata.
///
/// - `#[export]` makes it a function of the library's module. In a crate that is linked into a
///   host, it is in the system lib under the prefix `<crate>_`.
/// - `#[export(name = "other")]` does so under another name.
/// - `#[export(global = "demo.scale")]` registers it as a global function instead.
#[proc_macro_attribute]
pub fn export(options: TokenStream, item: TokenStream) -> TokenStream {
    keeping(item, |item| export::expand(options.into(), syn::parse2(item)?))
}

/// Declares an op, and exports the function as one of its kernels.
///
/// The first argument is the schema. The function takes the inputs in order, and then the outputs.
/// It may be generic over the element types of its tensors. A wrong schema is a compile error, and
/// so is a function that does not fit it. The doc comment is the op's, and the plugin has the
/// crate's name and version. Options follow:
///
/// - `target = "cpu:float32"` says where this kernel applies. The default is `"cpu"`.
/// - `kernel("cuda") = other` adds an `#[export]` function as another kernel, and
///   `kernel("cpu when M == 1") = other` one that has a condition.
/// - `infer`, `setup`, `teardown`, `before` and `after` each name an `#[export]` function.
/// - `backward`, `workspace`, `pure`, `strided`, `alignment` and `args` are as in a manifest.
#[proc_macro_attribute]
pub fn op(options: TokenStream, item: TokenStream) -> TokenStream {
    keeping(item, |item| op::expand(options.into(), &syn::parse2(item)?))
}

/// Makes a struct an object type, named by `#[object(key = "demo.Counter")]`.
///
/// Its public fields are reflected. They are read-only, unless they are in a `Mutex`.
#[proc_macro_derive(Object, attributes(object))]
pub fn derive_object(item: TokenStream) -> TokenStream {
    syn::parse(item).and_then(class::derive).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Reflects the public functions of an object type's `impl` block. `new` is its constructor.
#[proc_macro_attribute]
pub fn methods(options: TokenStream, item: TokenStream) -> TokenStream {
    syn::parse_macro_input!(options as syn::parse::Nothing);
    keeping(item, |item| class::methods(&syn::parse2(item)?))
}

/// Emits the item and its expansion. The item stays after an error, so that its uses still compile.
fn keeping(
    item: TokenStream,
    expand: impl FnOnce(proc_macro2::TokenStream) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    let extra = expand(item.clone()).unwrap_or_else(syn::Error::into_compile_error);
    quote!(#item #extra).into()
}

/// The path of the core crate: its own if the user's package names it, or else `opdock`'s.
fn core_path() -> proc_macro2::TokenStream {
    let folder =
        std::path::PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let manifest = std::fs::read_to_string(folder.join("Cargo.toml")).unwrap_or_default();
    let names = |package: &str| {
        let mut lines = manifest.lines().filter(|line| !line.trim_start().starts_with('#'));
        lines.any(|line| line.split(['.', '=', ']']).any(|word| word.trim() == package))
    };
    if names("opdock") && !names("opdock-core") { quote!(::opdock) } else { quote!(::opdock_core) }
}

/// Fails with a compile error that points at `tokens`.
fn refuse<T>(tokens: impl quote::ToTokens, problem: impl std::fmt::Display) -> syn::Result<T> {
    Err(syn::Error::new_spanned(tokens, problem))
}

fn doc_comment(attributes: &[syn::Attribute]) -> String {
    let lines = attributes.iter().filter(|attribute| attribute.path().is_ident("doc")).filter_map(
        |attribute| match &attribute.meta.require_name_value().ok()?.value {
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => Some(text.value()),
            _ => None,
        },
    );
    let lines: Vec<String> =
        lines.map(|line| line.strip_prefix(' ').unwrap_or(&line).to_owned()).collect();
    lines.join("\n").trim().to_owned()
}
