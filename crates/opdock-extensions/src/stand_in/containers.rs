//! The C functions for what a stack holds besides tensors: lists, strings, boxes and symbolic integers.

use super::boundary::{Out, c_functions};
use crate::cxx;
use crate::values::plain_symint;
use opdock_core::abi::slice_or_empty;
use opdock_core::{Result, ensure, error};
use std::ffi::c_char;

/// A list of raw stack values. It does not own what they point to.
pub(super) type List = Vec<u64>;

/// A string's bytes, and then a NUL that is not part of its length.
pub(super) struct Text(Vec<u8>);

impl Text {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }
}

fn check_index(list: &List, index: usize) -> Result<usize> {
    ensure!(index < list.len(), IndexError, "a list of {} items has no item {index}", list.len());
    Ok(index)
}

c_functions! {
    fn torch_new_list_reserve_size(size: usize, out: Out<Box<List>>) {
        let mut list = List::new();
        list.try_reserve_exact(size).map_err(|cause| error!(MemoryError, "{cause}"))?;
        out.set(list.into())
    }
    fn torch_list_size(list: &List, out: Out<usize>) { out.set(list.len()) }
    fn torch_list_get_item(list: &List, index: usize, out: Out<u64>) { out.set(list[check_index(list, index)?]) }
    fn torch_list_set_item(list: &mut List, index: usize, item: u64) {
        check_index(list, index).map(|index| list[index] = item)
    }
    fn torch_list_push_back(list: &mut List, item: u64) { opdock_core::internal::try_push(list, item) }
    fn torch_delete_list(_list: Option<Box<List>>) { Ok(()) }

    fn torch_new_string_handle(start: *const u8, length: usize, out: Out<Box<Text>>) {
        out.set(Text([slice_or_empty(start, length), &[0]].concat()).into())
    }
    fn torch_string_length(text: &Text, out: Out<usize>) { out.set(text.bytes().len()) }
    fn torch_string_c_str(text: &Text, out: Out<*const u8>) { out.set(text.0.as_ptr()) }
    fn torch_delete_string(_text: Option<Box<Text>>) { Ok(()) }

    fn torch_new_stable_ivalue(out: Out<*mut u64>) {
        let place = cxx::opdock_new_box();
        ensure!(!place.is_null(), MemoryError, "there is no memory for an optional value");
        out.set(place)
    }
    fn torch_delete_stable_ivalue(place: *mut u64) {
        ensure!(!place.is_null(), ValueError, "a null value cannot be deleted");
        cxx::opdock_delete_box(place);
        Ok(())
    }

    fn torch_symint_from_int(number: i64, out: Out<i64>) { out.set(plain_symint(number)?) }
    fn torch_symint_guard_int(word: i64, _file: *const c_char, _line: i64, out: Out<i64>) { out.set(plain_symint(word)?) }
    fn torch_symint_maybe_as_int(word: i64, out: Out<i64>, is_known: Out<bool>) {
        out.set(plain_symint(word)?).and(is_known.set(true))
    }
    fn torch_incref_symint(word: i64) { plain_symint(word).map(drop) }
    fn torch_decref_symint(word: i64) { plain_symint(word).map(drop) }
}
