//! `#[derive(Object)]` and `#[methods]`.

use crate::function::{Wrapped, wrap};
use crate::{doc_comment, refuse};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Data, DeriveInput, Error, ImplItem, ItemImpl, LitStr, Meta, Token, Visibility,
};

fn type_key(input: &DeriveInput) -> syn::Result<LitStr> {
    let mut key = None;
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("object")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("key") {
                return Err(option.error("expected `key = \"...\"`"));
            }
            key = Some(option.value()?.parse()?);
            Ok(())
        })?;
    }
    let name = &input.ident;
    key.ok_or_else(|| {
        Error::new_spanned(
            name,
            format!("name the type: add `#[object(key = \"my_plugin.{name}\")]`"),
        )
    })
}

fn is_packed(attribute: &Attribute) -> bool {
    let hints = attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
    attribute.path().is_ident("repr")
        && hints.is_ok_and(|hints| hints.iter().any(|hint| hint.path().is_ident("packed")))
}

pub fn derive(input: DeriveInput) -> syn::Result<TokenStream> {
    let (core, name) = (crate::core_path(), &input.ident);
    let Data::Struct(data) = &input.data else {
        return refuse(name, "only a struct can be an object type");
    };
    if !input.generics.params.is_empty() {
        return refuse(&input.generics, "an object type cannot be generic");
    }
    if let Some(attribute) = input.attrs.iter().find(|attribute| is_packed(attribute)) {
        let reason = "an object type cannot be packed, as its fields are used by reference";
        return refuse(attribute, reason);
    }
    let (key, doc) = (type_key(&input)?, doc_comment(&input.attrs));
    let layout = data.fields.iter().zip(data.fields.members()).map(|(field, member)| {
        let (ty, label) = (&field.ty, member.to_token_stream().to_string());
        quote!(format!("{}: {} at {}", #label, ::std::any::type_name::<#ty>(), ::std::mem::offset_of!(#name, #member)))
    });
    let public = data.fields.iter().filter(|field| matches!(field.vis, Visibility::Public(_)));
    let fields = public.filter_map(|field| {
        let (ident, ty, doc) = (field.ident.as_ref()?, &field.ty, doc_comment(&field.attrs));
        let label = ident.unraw().to_string();
        Some(quote!(#core::internal::FieldSpec::new::<#name, #ty, { ::std::mem::offset_of!(#name, #ident) }>(#label, #doc)))
    });
    Ok(quote! {
        // SAFETY: the class comes from this type's own registration.
        unsafe impl #core::ObjectType for #name {
            const KEY: &'static str = #key;

            fn class() -> &'static #core::Result<#core::internal::Class> {
                static CLASS: ::std::sync::OnceLock<#core::Result<#core::internal::Class>> = ::std::sync::OnceLock::new();
                let register = || {
                    let layout = <[String]>::join(&[#(#layout),*], ", ");
                    let fields = vec![#(#fields),*];
                    // SAFETY: the fields are this struct's.
                    unsafe { #core::internal::register_class::<Self>(#doc, layout, fields) }
                };
                CLASS.get_or_init(register)
            }
        }

        impl #core::FromArg for &#name {
            type Item<'a> = &'a #name;

            fn schema() -> #core::TypeSchema {
                #core::TypeSchema::named(#key)
            }

            unsafe fn take(value: &#core::Value) -> #core::Result<&#name> {
                value.expect_ref::<#core::Ref<#name>>().map(|object| &**object)
            }
        }

        impl #core::Return for #name {
            fn schema() -> #core::TypeSchema {
                #core::TypeSchema::named(#key)
            }

            fn into_result(self) -> #core::Result<#core::Value> {
                #core::Ref::new(self).map(Into::into)
            }
        }

        #core::at_load!(<#name as #core::ObjectType>::type_index().map(drop));
    })
}

pub fn methods(block: &ItemImpl) -> syn::Result<TokenStream> {
    let (core, owner) = (crate::core_path(), &*block.self_ty);
    if let Some((_, path, _)) = &block.trait_ {
        return refuse(path, "`#[methods]` goes on the type's own `impl` block, not on a trait's");
    }
    let mut registrations = Vec::new();
    for item in &block.items {
        let ImplItem::Fn(method @ syn::ImplItemFn { vis: Visibility::Public(_), .. }) = item else {
            continue;
        };
        let name = method.sig.ident.unraw().to_string();
        let label = format!("{}.{name}", owner.to_token_stream());
        let Wrapped { body, metadata } = wrap(&method.sig, &quote!(#label), Some(owner))?;
        let is_static = method.sig.receiver().is_none();
        let name = if is_static && name == "new" { "__ffi_init__" } else { &name };
        let doc = doc_comment(&method.attrs);
        let conditions = method.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        registrations.push(quote! {
            #(#conditions)*
            #core::internal::register_method::<#owner>(#name, #doc, &#metadata, #is_static, #core::Function::variadic(#body))?;
        });
    }
    Ok(quote!(#core::at_load!({ #(#registrations)* Ok(()) });))
}
