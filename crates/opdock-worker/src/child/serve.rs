//! A worker: answers its host's requests, one at a time.

use super::faults::{self, give_up};
use super::services::SERVICES;
use crate::link::channel::{Channel, Side, Trail};
use crate::link::mapping::Mapping;
use crate::link::socket::Socket;
use crate::link::wire::{self, Form, MARGIN, RETURNED, Reply, Request, Token};
use opdock_core::{Arg, Array, Device, Function, Map, Result, Tensor, Value, error, fail};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MARGIN_BYTES: [u8; MARGIN] = [0xa7; MARGIN];

/// Set in a child that a kernel has forked, which must not answer for the worker.
static IS_FORK: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// A value that the host refers to by an id.
struct Kept {
    value: Value,
    teardown: Option<Function>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        // There is no caller left to tell of a failure.
        _ = self.teardown.as_ref().map(|teardown| teardown.call((&self.value,)));
    }
}

#[derive(Default)]
struct Worker {
    kept: foldhash::HashMap<u64, Kept>,
    returned_count: u64,
    /// Where the host copies a call's tensors.
    arena: Option<Arc<Mapping>>,
    segments: foldhash::HashMap<u64, Arc<Mapping>>,
    /// The files that have come through the socket, for requests that are yet to be read.
    files: VecDeque<OwnedFd>,
    values: Vec<Value>,
    /// The bytes after each tensor that the call writes, with the position of its argument.
    margins: Vec<(*mut [u8; MARGIN], u32)>,
}

fn tensor_in(
    memory: Option<&Arc<Mapping>>,
    offset: usize,
    form: &Form,
    strides: Option<&[isize]>,
) -> Result<Tensor> {
    let memory = memory.ok_or("the worker lacks a tensor's memory")?.clone();
    let data = memory.start().wrapping_add(offset).cast();
    // SAFETY: the host put the tensor within this mapping, and does not write it during the call.
    unsafe { Tensor::from_raw_parts(data, &form.shape, strides, form.dtype(), Device::CPU, memory) }
}

impl Worker {
    fn read_values(&mut self, bytes: &[u8]) -> Result<()> {
        wire::take_values(bytes, &mut self.values, |token| match token {
            Token::Copied { form, offset, written } => {
                let tensor = tensor_in(self.arena.as_ref(), offset, &form, None)?;
                if let Some(argument) = written {
                    let margin = tensor.data_ptr().wrapping_byte_add(tensor.byte_len()).cast();
                    // SAFETY: the host leaves `MARGIN` free bytes after each copy in the arena.
                    unsafe { std::ptr::write(margin, MARGIN_BYTES) };
                    self.margins.push((margin, argument));
                }
                Ok(tensor.into())
            }
            Token::Shared { form, strides, segment, offset } => {
                let tensor = tensor_in(self.segments.get(&segment), offset, &form, Some(&strides));
                Ok(tensor?.into_read_only().into())
            }
            Token::Service(position) => Ok(Function::variadic(SERVICES[position].0).into()),
            Token::Kept(id) => {
                Ok(self.kept.get(&id).ok_or("the worker lacks a value")?.value.clone())
            }
            _ => fail!(RuntimeError, "the host has sent what only a worker sends"),
        })
    }

    /// Calls the first value with the others.
    fn call(values: &[Value], writable: u64) -> Result<Value> {
        let (function, args) = values.split_first().ok_or("the request has no function")?;
        let arg = |(at, value)| match at < 64 && writable >> at & 1 == 1 {
            // SAFETY: each tensor that may be written is a copy, made for this call alone.
            true => Ok(unsafe { Arg::writable(value) }),
            false => Arg::new(value),
        };
        let mut args: SmallVec<[_; 12]> =
            args.iter().enumerate().map(arg).collect::<Result<_>>()?;
        function.expect_ref::<Function>()?.call(&mut args[..])
    }

    fn next_file(&mut self, socket: &Socket) -> Result<OwnedFd> {
        loop {
            match self.files.pop_front() {
                Some(file) => return Ok(file),
                None => self.receive(socket)?,
            }
        }
    }

    fn receive(&mut self, socket: &Socket) -> Result<()> {
        // A closed socket means that the keeper is about to kill this worker anyway.
        let packet = socket.receive().unwrap_or_else(|| super::exit(0));
        let is_cut = packet.number == wire::FILE && packet.files.is_empty();
        self.files.extend(packet.files);
        if is_cut { Err(error!(OSError, "the worker has too many open files")) } else { Ok(()) }
    }

    fn work(&mut self, mut bytes: &[u8], socket: &Socket) -> Result<Value> {
        match wire::take(&mut bytes)? {
            Request::Call { writable, threads } => {
                opdock_runtime::set_thread_limit(threads);
                self.read_values(bytes)?;
                return Self::call(&self.values, writable);
            }
            Request::Make { id } => {
                self.read_values(bytes)?;
                let (teardown, value) = (self.values[0].get()?, Self::call(&self.values[1..], 0)?);
                self.kept.insert(id, Kept { value, teardown });
            }
            Request::Map { id } => {
                let memory = Arc::new(Mapping::open(&self.next_file(socket)?, id.is_none())?);
                match id {
                    Some(id) => self.segments.insert(id, memory),
                    None => self.arena.replace(memory),
                };
            }
            Request::Substitute { path } => {
                let file = self.next_file(socket)?;
                opdock_runtime::substitute(OsString::from_vec(path).into(), file.into());
            }
            Request::Forget { ids } => {
                for id in ids {
                    drop((self.kept.remove(&id), self.segments.remove(&id)));
                }
            }
        }
        Ok(Value::NONE)
    }

    /// Writes the tokens of a result. What cannot be copied stays here.
    fn write(&mut self, bytes: &mut Vec<u8>, result: &Value, depth: usize) -> Result<()> {
        wire::put_value(bytes, result, depth, &mut |bytes, value| {
            if let Some(tensor) = value.as_tensor() {
                let copy = tensor.to_contiguous()?;
                let token = Token::Tensor { form: Form::of(tensor), elements: copy.as_bytes()? };
                return wire::put(bytes, &token);
            } else if let Some(items) = value.try_items()? {
                return self.write(bytes, &Array::try_new(&items)?.into(), depth + 8);
            } else if let Some(entries) = value.entries() {
                return self.write(bytes, &Map::from_entries(entries)?.into(), depth + 8);
            }
            let types = value.as_object().map(|object| object.type_info()).transpose()?;
            let type_keys =
                types.iter().flat_map(|it| it.lineage().rev()).map(|it| it.key().into());
            self.returned_count += 1;
            let id = RETURNED | self.returned_count;
            self.kept.insert(id, Kept { value: value.clone(), teardown: None });
            wire::put(bytes, &Token::Returned { id, type_keys: type_keys.collect() })
        })
    }

    /// Exits if the call returned in a fork, closed the worker's socket, or overran a tensor.
    fn check_health(&mut self, socket: &Socket) {
        if IS_FORK.load(Relaxed) {
            // SAFETY: `_exit` has no preconditions. It skips the buffers that the fork inherited.
            unsafe { libc::_exit(0) }
        } else if rustix::io::fcntl_getfd(&socket.0).is_err() {
            give_up(Trail::CLOSED_DESCRIPTORS, 0);
        }
        for (margin, argument) in self.margins.drain(..) {
            // SAFETY: the margin is in the arena, which only a later request replaces.
            if unsafe { margin.read() } != MARGIN_BYTES {
                give_up(Trail::OVERRUN, argument);
            }
        }
    }

    fn answer(&mut self, request: &[u8], reply: &mut Vec<u8>, socket: &Socket) -> Result<()> {
        let mut tokens = Vec::new();
        let outcome = self.work(request, socket);
        let outcome = outcome.and_then(|result| match result.is_none() {
            true => Ok(()),
            false => self.write(&mut tokens, &result, 0),
        });
        self.values.clear();
        self.check_health(socket);
        let kept_arena = self.arena.take_if(|arena| Arc::strong_count(arena) > 1);
        reply.clear();
        reply.shrink_to(64 << 10);
        wire::put(reply, &Reply::new(outcome.as_ref().err(), kept_arena.is_some()))?;
        reply.extend(outcome.map_or(Vec::new(), |()| tokens));
        Ok(())
    }
}

/// Returns only if the worker cannot go on.
pub(super) fn serve(given: OwnedFd, memory: OwnedFd) -> Result<()> {
    extern "C" fn in_fork() {
        IS_FORK.store(true, Relaxed);
    }
    // With a high number, files that a kernel opens after closing the socket do not reuse it.
    let socket = rustix::io::fcntl_dupfd_cloexec(&given, 200).unwrap_or(given);
    let channel = Channel::new(Mapping::open(&memory, true)?, Socket(socket), Side::Worker);
    let mut channel = std::mem::ManuallyDrop::new(channel);
    drop(memory);
    // SAFETY: the channel's memory is never unmapped, as the channel is never dropped.
    faults::watch(unsafe { &*std::ptr::from_ref(channel.trail()) });
    // SAFETY: the handler only stores to an atomic, and nothing has used `stdout` yet. It is
    // line-buffered because a worker ends by being killed, with no flush.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_fork));
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
    }
    let (mut worker, mut request, mut reply) = (Worker::default(), Vec::new(), Vec::new());
    loop {
        channel.receive(&mut request, &mut |channel| worker.receive(&channel.socket))?;
        channel.trail().set_doing("");
        channel.trail().taken.fetch_add(1, Relaxed);
        worker.answer(&request, &mut reply, &channel.socket)?;
        channel.send(&reply, &mut |channel| worker.receive(&channel.socket))?;
    }
}
