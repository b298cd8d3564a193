//! A hash table whose readers take no lock, and whose writer can change many keys in one step.
//!
//! Each entry is visible for a range of generations. A writer prepares the next generation beside
//! the current one, switches to it with one store, and frees what ended once its readers have left.

use super::readers::Readers;
use super::sync::{AtomicPtr, AtomicU64, Mutex, MutexGuard};
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hasher};
use std::ptr::null_mut;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

/// Which set of names a key belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Global,
    /// For a guest: what libraries have put among the other runtime's global functions.
    Mirrored,
    /// For a guest: the fallbacks, which count only while the other runtime lacks their names.
    Fallback,
    Type,
    SystemSymbol,
    ContextSymbol,
    /// The forwarders that compiled code holds in place of global functions.
    StandIn,
    /// For a guest: the other runtime's modules of the libraries that it has loaded, by address.
    Module,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) space: Space,
    pub(crate) name: SmallVec<[u8; 40]>,
}

impl Key {
    pub(crate) fn new(space: Space, name: &[u8]) -> Self {
        Self { space, name: SmallVec::from_slice(name) }
    }
}

/// Two words that may overlap, which cover a name of one to two words.
#[inline(always)]
fn ends<const N: usize>(name: &[u8]) -> Option<[[u8; N]; 2]> {
    (name.len() <= 2 * N).then(|| Some([*name.first_chunk()?, *name.last_chunk()?]))?
}

/// `a == b`, without a call of `memcmp` for most names.
#[inline(always)]
pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() {
        false
    } else if let (Some(a), Some(b)) = (ends::<16>(a), ends(b)) {
        a[0] == b[0] && a[1] == b[1]
    } else if let (Some(a), Some(b)) = (ends::<8>(a), ends(b)) {
        a[0] == b[0] && a[1] == b[1]
    } else {
        a == b
    }
}

/// Never zero, which marks a slot that has not been used.
#[inline]
fn hash_of(space: Space, name: &[u8]) -> u64 {
    let seed = (name.len() as u64) << 8 | space as u64;
    let mut hasher = foldhash::fast::FixedState::with_seed(seed).build_hasher();
    match ends(name) {
        Some(ends) => ends.into_iter().for_each(|end| hasher.write_u128(u128::from_ne_bytes(end))),
        None => hasher.write(name),
    }
    hasher.finish() | 1 << 63
}

struct Node<V> {
    born: u64,
    died: AtomicU64,
    key: Key,
    value: V,
}

/// A slot with a hash but no node has been vacated, and searches go on past it.
struct Slot<V> {
    hash: AtomicU64,
    node: AtomicPtr<Node<V>>,
}

struct Slots<V>(Box<[Slot<V>]>);

impl<V> Slots<V> {
    fn boxed(count: usize) -> *mut Self {
        let slots =
            (0..count).map(|_| Slot { hash: AtomicU64::new(0), node: AtomicPtr::new(null_mut()) });
        Box::into_raw(Box::new(Self(slots.collect())))
    }

    /// The slots in the order in which `hash` tries them. At least half are unused.
    #[inline]
    fn probe(&self, hash: u64) -> impl Iterator<Item = &Slot<V>> {
        (hash as usize >> 1..).map(|at| &self.0[at & (self.0.len() - 1)])
    }

    /// # Safety
    /// No node is freed during the borrow.
    #[inline]
    unsafe fn find(
        &self,
        hash: u64,
        space: Space,
        name: &[u8],
        generation: u64,
    ) -> Option<(&Slot<V>, &Node<V>)> {
        for slot in self.probe(hash) {
            match slot.hash.load(SeqCst) {
                0 => break,
                other if other != hash => continue,
                _ => {}
            }
            // SAFETY: a slot is null or has a boxed node, which the caller keeps from being freed.
            if let Some(node) = unsafe { slot.node.load(SeqCst).as_ref() }
                && (node.born..node.died.load(Relaxed)).contains(&generation)
                && node.key.space == space
                && is_same(&node.key.name, name)
            {
                return Some((slot, node));
            }
        }
        None
    }

    /// Says whether the slot that it took had never been used.
    fn place(&self, hash: u64, node: *mut Node<V>) -> bool {
        let slot = self.probe(hash).find(|slot| slot.node.load(Relaxed).is_null());
        slot.is_some_and(|slot| {
            let unused = slot.hash.load(Relaxed) == 0;
            slot.node.store(node, Release);
            slot.hash.store(hash, Release);
            unused
        })
    }

    fn nodes(&self) -> impl Iterator<Item = (u64, *mut Node<V>)> {
        let nodes = self.0.iter().map(|slot| (slot.hash.load(Relaxed), slot.node.load(Relaxed)));
        nodes.filter(|(_, node)| !node.is_null())
    }
}

#[derive(Default)]
struct Counts {
    live: usize,
    used_slots: usize,
}

pub(super) struct Table<V> {
    slots: AtomicPtr<Slots<V>>,
    generation: AtomicU64,
    readers: Readers,
    writer: Mutex<Counts>,
}

impl<V: Send + Sync> Table<V> {
    const MIN_SLOTS: usize = if cfg!(test) { 4 } else { 1024 };

    pub(super) fn new() -> Self {
        Self {
            slots: AtomicPtr::new(Slots::boxed(Self::MIN_SLOTS)),
            generation: AtomicU64::new(0),
            readers: Readers::new(),
            writer: Mutex::new(Counts::default()),
        }
    }

    #[inline]
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// `read` must be quick, since a writer may be waiting for it.
    #[inline]
    pub(super) fn get<R>(
        &self,
        space: Space,
        name: &[u8],
        read: impl FnOnce(&V) -> R,
    ) -> Option<R> {
        let hash = hash_of(space, name);
        let _reading = self.readers.enter();
        let generation = self.generation.load(SeqCst);
        // SAFETY: neither the slots nor a node is freed while `_reading` lives.
        let (_, node) = unsafe { (*self.slots.load(SeqCst)).find(hash, space, name, generation) }?;
        Some(read(&node.value))
    }

    pub(super) fn write(&self) -> Writer<'_, V> {
        Writer { table: self, counts: self.writer.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    pub(super) fn forget_readers(&self) {
        self.readers.forget();
    }
}

impl<V> Drop for Table<V> {
    fn drop(&mut self) {
        // SAFETY: the table owns its slots and their nodes, and nobody else is using it.
        unsafe {
            Box::from_raw(self.slots.load(Relaxed))
                .nodes()
                .for_each(|(_, node)| drop(Box::from_raw(node)))
        }
    }
}

/// The right to change the table.
pub(super) struct Writer<'a, V> {
    table: &'a Table<V>,
    counts: MutexGuard<'a, Counts>,
}

impl<V: Send + Sync> Writer<'_, V> {
    fn slots(&self) -> &Slots<V> {
        // SAFETY: only a writer frees the slots, through `&mut self`.
        unsafe { &*self.table.slots.load(Relaxed) }
    }

    fn find(&self, hash: u64, key: &Key) -> Option<(&Slot<V>, &Node<V>)> {
        // SAFETY: only a writer frees a node, through `&mut self`.
        unsafe {
            self.slots().find(hash, key.space, &key.name, self.table.generation.load(Relaxed))
        }
    }

    pub(super) fn get(&self, key: &Key) -> Option<&V> {
        self.find(hash_of(key.space, &key.name), key).map(|(_, node)| &node.value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &V)> {
        // SAFETY: `nodes` skips null, and only a writer frees a node, through `&mut self`.
        self.slots().nodes().map(|(_, node)| unsafe { (&(*node).key, &(*node).value) })
    }

    fn reserve(&mut self, extra: usize) {
        if 2 * (self.counts.used_slots + extra) <= self.slots().0.len() {
            return;
        }
        let count = (3 * (self.counts.live + extra)).next_power_of_two().max(Table::<V>::MIN_SLOTS);
        let fresh = Slots::boxed(count);
        // SAFETY: the fresh slots are still private.
        self.slots().nodes().for_each(|(hash, node)| _ = unsafe { &*fresh }.place(hash, node));
        self.counts.used_slots = self.counts.live;
        let stale = self.table.slots.swap(fresh, Release);
        self.table.readers.wait();
        // SAFETY: no reader can still reach the stale slots.
        drop(unsafe { Box::from_raw(stale) });
    }

    /// Sets or removes distinct keys in one step. Returns the old values, to be dropped outside
    /// the lock.
    pub(super) fn commit(
        &mut self,
        changes: impl ExactSizeIterator<Item = (Key, Option<V>)>,
    ) -> Vec<V> {
        self.reserve(changes.len());
        let next = self.table.generation.load(Relaxed) + 1;
        let (mut ended, mut added, mut newly_used) = (Vec::new(), 0, 0);
        for (key, value) in changes {
            let hash = hash_of(key.space, &key.name);
            if let Some((slot, node)) = self.find(hash, &key) {
                node.died.store(next, Relaxed);
                ended.push(slot);
            }
            if let Some(value) = value {
                let node =
                    Box::new(Node { born: next, died: AtomicU64::new(u64::MAX), key, value });
                newly_used += usize::from(self.slots().place(hash, Box::into_raw(node)));
                added += 1;
            }
        }
        self.table.generation.store(next, Release);
        let old = self.remove(&ended);
        self.counts.live = self.counts.live + added - old.len();
        self.counts.used_slots += newly_used;
        old
    }

    fn remove(&self, ended: &[&Slot<V>]) -> Vec<V> {
        if ended.is_empty() {
            return Vec::new();
        }
        // Readers of the old generation still need these nodes. Later ones only pass over them.
        self.table.readers.wait();
        let nodes: Vec<_> = ended.iter().map(|slot| slot.node.swap(null_mut(), Release)).collect();
        self.table.readers.wait();
        // SAFETY: no reader can still reach these nodes.
        nodes.into_iter().map(|node| unsafe { Box::from_raw(node) }.value).collect()
    }
}
