//! What stands in for a refused operator, so that the code which uses it raises no further errors.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Data, DeriveInput, Field};

use crate::ast::Operator;
use crate::expand::{self, call, native};
use crate::parse::is_slot_attribute;

/// The struct and its typed call, with nothing behind them.
pub fn operator(operator: &Operator) -> TokenStream {
    let unreachable = quote!(::core::unreachable!());
    let structure = call::structure(operator);
    let interface = call::interface(operator, &unreachable, &unreachable);
    let (accessors, native) = native::accessors(operator);
    let items = expand::in_scope(operator, &quote!(#interface #native));
    quote! {
        #[allow(dead_code)]
        #structure
        #accessors
        #items
    }
}

/// An item that cannot be an operator, without the attributes that only an operator understands.
pub fn plain_item(mut item: DeriveInput) -> TokenStream {
    let fields: Vec<&mut Field> = match &mut item.data {
        Data::Struct(data) => data.fields.iter_mut().collect(),
        Data::Enum(data) => {
            data.variants.iter_mut().flat_map(|variant| &mut variant.fields).collect()
        }
        Data::Union(data) => data.fields.named.iter_mut().collect(),
    };
    for field in fields {
        field.attrs.retain(|attribute| !is_slot_attribute(attribute));
    }
    item.into_token_stream()
}
