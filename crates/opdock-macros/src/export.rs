//! `#[export]`.

use crate::function::{Wrapped, wrap};
use crate::refuse;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::{ItemFn, LitStr};

pub fn expand(options: TokenStream, item: ItemFn) -> syn::Result<TokenStream> {
    let (mut name, mut global) = (None::<LitStr>, None::<LitStr>);
    let parser = syn::meta::parser(|option| {
        let slot = match option.path.get_ident() {
            Some(key) if key == "name" && global.is_none() => &mut name,
            Some(key) if key == "global" && name.is_none() => &mut global,
            _ => return Err(option.error("expected either `name = \"...\"` or `global = \"...\"`")),
        };
        *slot = Some(option.value()?.parse()?);
        Ok(())
    });
    parser.parse2(options)?;
    let doc = crate::doc_comment(&item.attrs);
    if let Some(global) = global {
        let core = crate::core_path();
        let Wrapped { body, metadata } = wrap(&item.sig, &quote!(#global), None)?;
        return Ok(quote! {
            #core::at_load!(
                #core::registry::Global::from_function(#global, #core::Function::variadic(#body))
                    .doc(#doc).metadata(#metadata).register()
            );
        });
    }
    if let Some(name) = &name
        && !is_symbol_name(&name.value())
    {
        return refuse(name, "an exported name has only ASCII letters, digits and `_`");
    }
    let name = name.map_or_else(|| item.sig.ident.unraw().to_string(), |name| name.value());
    Ok(symbols(&name, &doc, &wrap(&item.sig, &quote!(#name), None)?))
}

fn is_symbol_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The function's symbol, and those that give its metadata and documentation.
pub fn symbols(name: &str, doc: &str, Wrapped { body, metadata }: &Wrapped) -> TokenStream {
    // The loader would take a function of such a name for one of the ABI's variables.
    if ["__library_ctx", "__library_bin"].iter().any(|end| format!("_{name}").ends_with(end)) {
        let reason = format!("the ABI reserves the name `{name}`: choose another");
        return quote!(::core::compile_error!(#reason););
    }
    let mut tokens = symbol("__tvm_ffi_", name, body);
    tokens.extend(symbol("__tvm_ffi__metadata_", name, &quote!(|_| Ok(#metadata.into()))));
    if !doc.is_empty() {
        tokens.extend(symbol("__tvm_ffi__doc_", name, &quote!(|_| Ok(#doc.into()))));
    }
    tokens
}

fn symbol(prefix: &str, name: &str, body: &TokenStream) -> TokenStream {
    let core = crate::core_path();
    let symbol = format!("{prefix}{name}");
    quote! {
        const _: () = {
            #[unsafe(export_name = #symbol)]
            unsafe extern "C" fn __opdock_export(
                _: *mut #core::abi::c_void,
                __opdock_args: *const #core::abi::TVMFFIAny,
                __opdock_count: i32,
                __opdock_result: *mut #core::abi::TVMFFIAny,
            ) -> #core::abi::c_int {
                fn typed<F: FnOnce(#core::Call<'_>) -> #core::Result<#core::Value>>(body: F) -> F { body }
                let __opdock_body = typed(#body);
                // SAFETY: the ABI's callers pass `count` valid values and a writable result slot.
                unsafe { #core::internal::serve_export(__opdock_args, __opdock_count, __opdock_result, __opdock_body) }
            }

            // SAFETY: the symbol is a function of the calling convention.
            #core::at_load!(unsafe {
                #core::internal::register_if_linked(#prefix, module_path!(), #name, __opdock_export as *const _)
            });
        };
    }
}
