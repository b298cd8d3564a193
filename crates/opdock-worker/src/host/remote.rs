//! Values that live in workers. In the host each is a function, which calls what it stands for.

use super::call::Callee;
use super::pool::Pool;
use super::request::{Outgoing, Role};
use crate::Service;
use crate::link::wire::{self, Request, Token};
use opdock_core::{Call, Callable, Function, Result, Tensor, Value, ensure};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) struct Remote {
    pub(super) id: u64,
    pub(super) pool: Pool,
    pub(super) origin: Origin,
    /// The slot whose worker has it, for a value of which there must be only one.
    home: Option<AtomicUsize>,
}

pub(super) enum Origin {
    /// What a service gives, in any worker.
    Served { service: &'static Service, args: Vec<Value> },
    /// An op's state, which a new worker sets up again.
    SetUp { setup: Function, teardown: Value, params: Vec<Value> },
    /// A result, which ends with its worker.
    Returned { worker: u64, type_keys: Vec<String> },
}

/// The `home` of a state that no call has used yet, and that any worker may still set up.
const UNSETTLED: usize = usize::MAX;

struct Handle(Arc<Remote>);

impl Remote {
    pub(super) fn new(pool: &Pool, origin: Origin) -> Arc<Self> {
        let home = matches!(origin, Origin::SetUp { .. }).then(|| UNSETTLED.into());
        Arc::new(Self { id: super::new_id(), pool: pool.clone(), origin, home })
    }

    pub(super) fn returned(pool: &Pool, id: u64, slot: usize, origin: Origin) -> Arc<Self> {
        Arc::new(Self { id, pool: pool.clone(), origin, home: Some(slot.into()) })
    }

    pub(super) fn into_function(self: Arc<Self>) -> Function {
        Function::from_callable(Handle(self))
    }

    pub(super) fn behind(function: &Function) -> Option<&Arc<Self>> {
        function.callable::<Handle>().map(|handle| &handle.0)
    }

    pub(super) fn is_stateful(&self) -> bool {
        self.home.is_some()
    }

    #[inline]
    pub(super) fn home(&self) -> Option<usize> {
        self.home.as_ref().map(|home| home.load(Relaxed)).filter(|slot| *slot != UNSETTLED)
    }

    /// Makes `slot` its home, unless it has one. Says whether it may be used there.
    #[inline]
    pub(super) fn settle(&self, slot: usize) -> bool {
        let settle = |home: &AtomicUsize| home.compare_exchange(UNSETTLED, slot, Relaxed, Relaxed);
        self.home.as_ref().is_none_or(|home| settle(home).err().is_none_or(|it| it == slot))
    }

    /// The request by which a worker makes it. A result has none.
    pub(super) fn recipe(&self) -> Result<Outgoing<'_>> {
        let mut request = Outgoing::new(&self.pool, &Request::Make { id: self.id })?;
        let args = match &self.origin {
            Origin::Served { service, args } => {
                wire::put(&mut request.bytes, &Token::None)?;
                wire::put(&mut request.bytes, &Token::Service(service.position()))?;
                args
            }
            Origin::SetUp { setup, teardown, params } => {
                request.add(teardown, 0, Role::Input)?;
                request.add_remote(Self::behind(setup).ok_or("its set-up is not isolated")?)?;
                params
            }
            Origin::Returned { .. } => {
                return Err(
                    "an object that it was given has ended with its worker: make it again".into()
                );
            }
        };
        args.iter().try_for_each(|arg| request.add(arg, 0, Role::Input))?;
        ensure!(request.copies.is_empty(), TypeError, "a worker cannot keep a tensor for the host");
        Ok(request)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.pool.note_drop(self.is_stateful());
    }
}

/// No schema says what a plain function writes, so it may write all that the caller allows.
impl Callable for Handle {
    fn call(&self, call: Call<'_>) -> Result<Value> {
        let is_fixed = |(item, tensor): (&Value, &opdock_core::TensorRef)| {
            item.downcast_ref().is_some_and(Tensor::is_read_only) || tensor.overlaps_itself()
        };
        let role_of = |at: usize| match call.may_write(at) && !call[at].tensors().any(is_fixed) {
            true => Role::Mut,
            false => Role::Input,
        };
        let name_of = |at: usize| format!("argument {at}");
        let callee = Callee {
            remote: &self.0,
            subject: "it",
            role_of: &role_of,
            name_of: &name_of,
            is_plain: true,
            accepts: &|_| true,
        };
        // SAFETY: `role_of` gives `Mut` only where `call.may_write` holds, and otherwise `Input`.
        unsafe { callee.call(&call) }
    }
}
