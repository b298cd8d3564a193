//! One call of a function in a worker.

use super::arena::Arena;
use super::remote::Remote;
use super::request::{Copied, Outgoing, Role};
use crate::link::wire::Request;
use opdock_core::{Context, Result, TensorRef, Value, ensure, fail};
use std::sync::Arc;

/// A function in the workers, and what the host knows of its arguments.
pub(super) struct Callee<'a> {
    pub(super) remote: &'a Arc<Remote>,
    /// What an error calls it.
    pub(super) subject: &'a str,
    pub(super) role_of: &'a dyn Fn(usize) -> Role,
    pub(super) name_of: &'a dyn Fn(usize) -> String,
    /// Whether it is a function and no op's kernel, so that no schema says what it writes.
    pub(super) is_plain: bool,
    /// Whether the op will accept a result. If not, no tensor is copied back, and the op fails.
    pub(super) accepts: &'a dyn Fn(&Value) -> bool,
}

impl Callee<'_> {
    /// No tensor changes unless the call succeeds.
    ///
    /// # Safety
    /// The caller lets each argument be written whose role is not `Input`.
    #[inline]
    pub(super) unsafe fn call(&self, args: &[Value]) -> Result<Value> {
        let (pool, threads) = (&self.remote.pool, opdock_runtime::thread_limit());
        let is_written = |at: &usize| (self.role_of)(*at) != Role::Input;
        let writable =
            (0..args.len().min(64)).filter(is_written).fold(0, |bits, at| bits | 1 << at);
        let mut request = Outgoing::new(pool, &Request::Call { writable, threads })?;
        request.add_remote(self.remote)?;
        for (at, arg) in args.iter().enumerate() {
            request.add(arg, at, (self.role_of)(at)).context(|| (self.name_of)(at))?;
        }
        let commit = |arena: &Arena, result: &Value| {
            if !(self.accepts)(result) {
                return Ok(());
            } else if self.is_plain {
                self.check_writes(&request.copies, arena)?;
            }
            // SAFETY: the caller may write each argument whose role is not `Input`.
            request.copies.iter().try_for_each(|copied| unsafe { arena.copy_back(copied) })
        };
        let mut lease = pool.lease_for(&request.remotes)?;
        let outcome = lease.with_worker(|session| session.send_then(&request, commit))?;
        outcome.map_err(|death| {
            let error = pool.explain(&death, self.subject, self.name_of);
            match self.shapes(args) {
                shapes if shapes.is_empty() => error,
                shapes => error.with_note(shapes),
            }
        })
    }

    /// Fails if the function wrote a read-only argument, or one that overlaps another argument.
    fn check_writes(&self, copies: &[Copied<'_>], arena: &Arena) -> Result<()> {
        for input in copies.iter().filter(|it| it.role == Role::Input) {
            let name = || (self.name_of)(input.argument);
            ensure!(
                !arena.has_changed(input)?,
                ValueError,
                "it wrote {}, which is read-only or was not passed as `&mut`",
                name()
            );
        }
        for written in copies.iter().filter(|it| it.role == Role::Mut) {
            let mut others = copies.iter().filter(|it| it.offset != written.offset);
            if let Some(other) = others.find(|it| it.tensor.overlaps(written.tensor))
                && arena.has_changed(written)?
            {
                let [written, other] = [written, other].map(|it| (self.name_of)(it.argument));
                fail!(
                    ValueError,
                    "it wrote {written}, which overlaps {other}, but a worker gets a copy of each"
                );
            }
        }
        Ok(())
    }

    /// As in `q: bfloat16[1, 9, 64], k: bfloat16[1, 3, 64]`.
    #[cold]
    fn shapes(&self, args: &[Value]) -> String {
        let describe = |at: usize, tensor: &TensorRef| {
            format!(
                "{}: {}{:?}",
                (self.name_of)(at).trim_matches('`'),
                tensor.dtype(),
                tensor.shape()
            )
        };
        let each =
            (0..args.len()).flat_map(|at| args[at].tensors().map(move |it| describe(at, it.1)));
        each.collect::<Vec<_>>().join(", ")
    }
}
