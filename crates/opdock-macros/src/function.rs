//! Turns a Rust signature into the code that checks a call, and into its metadata.

use crate::refuse;
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{FnArg, Pat, ReturnType, Signature, Type, parse_quote};

pub struct Wrapped {
    /// A closure from a `Call` to a `Result<Value>`.
    pub body: TokenStream,
    /// An expression of type `String`.
    pub metadata: TokenStream,
}

/// Makes a type usable outside its function: no named lifetimes, and no `Self`.
struct Detach<'a>(Option<&'a Type>);

impl VisitMut for Detach<'_> {
    fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
        if lifetime.ident != "static" {
            *lifetime = syn::Lifetime::new("'_", lifetime.span());
        }
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        match (&*ty, self.0) {
            (Type::Path(path), Some(owner)) if path.path.is_ident("Self") => *ty = owner.clone(),
            _ => syn::visit_mut::visit_type_mut(self, ty),
        }
    }
}

fn check(signature: &Signature) -> syn::Result<()> {
    if let Some(token) = &signature.asyncness {
        return refuse(token, "an exported function cannot be `async`");
    }
    if let Some(token) = &signature.unsafety {
        return refuse(token, "an exported function cannot be `unsafe`, as safe code may call it");
    }
    let mut generics = signature.generics.params.iter();
    match generics.find(|param| !matches!(param, syn::GenericParam::Lifetime(_))) {
        Some(param) => refuse(
            param,
            "an exported function cannot be generic: export a function for each type, which calls this one",
        ),
        None => Ok(()),
    }
}

pub fn parameter(input: &FnArg, owner: Option<&Type>) -> syn::Result<(String, Type)> {
    match (input, owner) {
        (FnArg::Typed(typed), _) => match (&*typed.pat, &*typed.ty) {
            (_, Type::ImplTrait(_)) => {
                refuse(&typed.ty, "an exported function needs a concrete type here")
            }
            (Pat::Ident(name), ty) => {
                Ok((name.ident.unraw().to_string().trim_start_matches('_').to_owned(), ty.clone()))
            }
            (_, ty) => Ok(("_".to_owned(), ty.clone())),
        },
        (FnArg::Receiver(this), Some(owner))
            if this.reference.is_some() && this.mutability.is_none() =>
        {
            Ok(("self".to_owned(), parse_quote!(&#owner)))
        }
        (FnArg::Receiver(this), Some(_)) => refuse(
            this,
            "an object is shared, so a reflected method takes `&self`: keep what changes in a `Mutex` or an atomic",
        ),
        (FnArg::Receiver(this), None) => {
            refuse(this, "to export methods, put `#[methods]` on the `impl` block")
        }
    }
}

/// `name` is what errors call the function, and `owner` is the type whose method it is.
pub fn wrap(
    signature: &Signature,
    name: &TokenStream,
    owner: Option<&Type>,
) -> syn::Result<Wrapped> {
    let (ident, locals) = (&signature.ident, (0..signature.inputs.len()).map(local));
    let callee = owner.map_or_else(|| quote!(#ident), |owner| quote!(<#owner>::#ident));
    wrap_call(signature, name, owner, &quote!(#callee(#(#locals),*)))
}

/// The variable that holds an argument once it has been converted.
pub fn local(at: usize) -> syn::Ident {
    format_ident!("__opdock_arg{at}")
}

/// Like `wrap`, with the expression that calls the function on the `local` arguments.
pub fn wrap_call(
    signature: &Signature,
    name: &TokenStream,
    owner: Option<&Type>,
    call: &TokenStream,
) -> syn::Result<Wrapped> {
    check(signature)?;
    let core = crate::core_path();
    let inputs = signature.inputs.iter().map(|input| parameter(input, owner));
    let (params, mut types): (Vec<String>, Vec<Type>) = inputs.collect::<syn::Result<_>>()?;
    let mut output: Type = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    };
    types.iter_mut().chain([&mut output]).for_each(|ty| Detach(owner).visit_type_mut(ty));

    let count = types.len();
    let locals = (0..count).map(local);
    let positions = 0..count;
    let describe = types.iter().map(|ty| quote_spanned!(ty.span()=> (<#ty as #core::FromArg>::schema(), <#ty as #core::FromArg>::WRITES)));
    let names = quote!(#core::internal::Naming { name: #name, params: &[#(#params),*] });
    let body = quote! {
        |__opdock_call: #core::Call<'_>| {
            let __opdock_names = const { &#names };
            __opdock_names.check_count(&__opdock_call, #count)?;
            // SAFETY: each index is taken once, and the function does not get the `Call`.
            #(let #locals = unsafe { __opdock_names.take::<#types>(&__opdock_call, #positions) }?;)*
            <#output as #core::Return>::into_result(#call)
        }
    };
    let metadata =
        quote!(#names.metadata(&[#(#describe),*], &<#output as #core::Return>::schema()));
    Ok(Wrapped { body, metadata })
}
