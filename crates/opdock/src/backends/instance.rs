//! A backend that the manager has created.

use super::{Handle, Listed, Origin};
use crate::Result;

/// A backend that the manager has created. It dereferences to a [`Handle`].
#[derive(Debug)]
pub struct Instance {
    listed: Listed,
    handle: Handle,
}

impl Instance {
    pub(super) fn new(listed: Listed, handle: Handle) -> Result<Self> {
        Ok(Self { listed, handle })
    }

    /// The backend's name, in lower case.
    pub fn name(&self) -> &str {
        &self.listed.name
    }

    /// Where the backend came from.
    pub fn origin(&self) -> &Origin {
        &self.listed.origin
    }
}

impl std::ops::Deref for Instance {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}
