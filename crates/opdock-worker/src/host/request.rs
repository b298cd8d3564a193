//! A request's bytes, with the tensors and remote values that the worker needs before it.

use super::pool::Pool;
use super::remote::Remote;
use super::shared::Segment;
use crate::link::wire::{self, Form, MARGIN, Request, Token};
use opdock_core::{Function, Result, TensorRef, Value, ensure, fail};
use smallvec::SmallVec;
use std::sync::Arc;

/// What a function does with the tensors of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It reads them.
    Input,
    /// It reads them, and may write any of their elements.
    Mut,
    /// It writes them.
    Output,
    /// It writes them, and nobody else needs what they hold.
    Scratch,
}

/// A tensor that the worker gets as a copy in the arena.
pub(super) struct Copied<'a> {
    pub(super) tensor: &'a TensorRef,
    pub(super) offset: usize,
    pub(super) role: Role,
    pub(super) argument: usize,
}

pub(super) struct Outgoing<'a> {
    pool: &'a Pool,
    pub(super) bytes: Vec<u8>,
    pub(super) copies: SmallVec<[Copied<'a>; 8]>,
    pub(super) arena_bytes: usize,
    pub(super) segments: SmallVec<[Arc<Segment>; 2]>,
    pub(super) remotes: SmallVec<[&'a Arc<Remote>; 2]>,
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub(super) fn new(pool: &'a Pool, request: &Request) -> Result<Self> {
        let mut bytes = Vec::with_capacity(256);
        wire::put(&mut bytes, request)?;
        let (copies, segments, remotes) = Default::default();
        Ok(Self { pool, bytes, copies, arena_bytes: 0, segments, remotes })
    }

    #[inline]
    pub(super) fn add_remote(&mut self, remote: &'a Arc<Remote>) -> Result<()> {
        self.remotes.push(remote);
        wire::put(&mut self.bytes, &Token::Kept(remote.id))
    }

    #[inline]
    pub(super) fn add(&mut self, value: &'a Value, argument: usize, role: Role) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.bytes);
        let added = wire::put_value(&mut bytes, value, 0, &mut |bytes, value| {
            let token = match value.as_tensor() {
                Some(tensor) => self.place(tensor, argument, role)?,
                None => self.refer_to(value)?,
            };
            wire::put(bytes, &token)
        });
        self.bytes = bytes;
        added
    }

    #[inline]
    fn place(&mut self, tensor: &'a TensorRef, argument: usize, role: Role) -> Result<Token<'a>> {
        ensure!(
            tensor.device().is_cpu(),
            ValueError,
            "it is on {}, but an isolated plugin takes only CPU tensors",
            tensor.device()
        );
        tensor.check_memory()?;
        let form = Form::of(tensor);
        if let Some(segment) = (role == Role::Input).then(|| Segment::holding(tensor)).flatten() {
            let offset = tensor.data_ptr().addr() - segment.memory.start().addr();
            let token = Token::Shared {
                form,
                strides: tensor.strides().into(),
                segment: segment.id,
                offset,
            };
            self.segments.push(segment);
            return Ok(token);
        }
        let offset = self.arena_bytes;
        self.arena_bytes = offset.saturating_add(tensor.byte_len().next_multiple_of(64) + MARGIN);
        self.copies.push(Copied { tensor, offset, role, argument });
        Ok(Token::Copied {
            form,
            offset,
            written: (role != Role::Input).then_some(argument as u32),
        })
    }

    fn refer_to(&mut self, value: &'a Value) -> Result<Token<'a>> {
        let Some(remote) = value.downcast_ref::<Function>().and_then(Remote::behind) else {
            fail!(
                TypeError,
                "an isolated plugin runs in another process, so it cannot be given this one's {}",
                value.type_name()
            )
        };
        let is_ours = remote.pool == *self.pool;
        ensure!(is_ours, ValueError, "it is from another plugin or another build");
        self.remotes.push(remote);
        Ok(Token::Kept(remote.id))
    }
}
