//! The values on a kernel's stack that own memory: optionals, lists and strings.

use crate::ask;
use crate::functions::{Boxes, Handle, Torch};
use opdock_core::{Result, Value, ensure, error};

impl Torch {
    /// The items of a list, which still owns them.
    ///
    /// # Safety
    /// `list` is one of PyTorch's.
    pub unsafe fn items(&self, list: u64) -> Result<Vec<u64>> {
        let list = list as Handle;
        // SAFETY: the caller passes a live list, and each index is below its size.
        unsafe {
            (0..ask!(self, torch_list_size(list))?)
                .map(|at| ask!(self, torch_list_get_item(list, at)))
                .collect()
        }
    }

    /// The items of a list, which is freed without them.
    ///
    /// # Safety
    /// `list` is one of PyTorch's, and is not used again.
    #[inline(never)]
    pub unsafe fn take_items(&self, list: u64) -> Result<Vec<u64>> {
        // SAFETY: the caller gives up a live list, which is read before it is deleted.
        unsafe {
            let items = self.items(list);
            (self.functions.torch_delete_list)(list as Handle);
            items
        }
    }

    /// The text of a string, which is freed.
    ///
    /// # Safety
    /// `string` is one of PyTorch's, and is not used again.
    pub unsafe fn take_text(&self, string: u64) -> Result<Value> {
        let handle = string as Handle;
        // SAFETY: a string has as many bytes as it says, and they are copied before it is freed.
        unsafe {
            let start = ask!(self, torch_string_c_str(handle))?.cast::<u8>();
            let bytes = std::slice::from_raw_parts(start, ask!(self, torch_string_length(handle))?);
            let text = str::from_utf8(bytes).map(Value::from);
            (self.functions.torch_delete_string)(handle);
            text.map_err(|_| error!(ValueError, "it is not UTF-8"))
        }
    }

    /// An optional that holds a value.
    pub fn boxed(&self, value: u64) -> Result<u64> {
        let mut place = std::ptr::null_mut();
        // SAFETY: both functions give room for one `u64`, or leave `place` null, which is checked.
        unsafe {
            match self.boxes {
                Boxes::Own(new, _) => _ = new(&mut place),
                Boxes::Cxx(new, _) => place = new(size_of::<u64>()),
            }
            ensure!(!place.is_null(), MemoryError, "there is no memory for an optional value");
            place.write(value);
        }
        Ok(place as u64)
    }

    /// The value in an optional, whose box is freed.
    ///
    /// # Safety
    /// `optional` is one of PyTorch's, and is not used again.
    pub unsafe fn unboxed(&self, optional: u64) -> Option<u64> {
        let place = optional as *mut u64;
        // SAFETY: an optional is null, or the only pointer to a box that was made this way.
        unsafe {
            let value = *place.as_ref()?;
            match self.boxes {
                Boxes::Own(_, delete) => _ = delete(place),
                Boxes::Cxx(_, delete) => delete(place),
            }
            Some(value)
        }
    }
}
