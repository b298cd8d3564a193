//! Notices when a library has been rebuilt.
//!
//! The system's events say when a writer starts and ends. A slow poll covers what they miss: a
//! folder that is made again, a symbolic link that moves, a network file system.

use crate::internal::{FileStamp, lock};
use crate::plugins::Plugin;
use crate::{Context, LibraryFile, Result};
use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a file must stay unchanged. A build may link and then strip.
const QUIET: Duration = Duration::from_millis(200);
/// How long it must stay unchanged if its writer has not closed it.
const QUIET_WHILE_OPEN: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// Calls back once for each finished build of a file, until it is dropped.
///
/// A build is finished when its writer has closed the file, the file has been quiet for a moment,
/// and it is not a half-written library. It may be overwritten, renamed into place, or deleted and
/// made again, with its folder too.
///
/// ```no_run
/// let watcher = opdock::Watcher::new("kernels.so", || println!("rebuilt"))?;
/// # Ok::<(), opdock::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a watcher stops when it is dropped"]
pub struct Watcher {
    messages: Sender<Message>,
    thread: Option<JoinHandle<()>>,
}

enum Message {
    Event(Event),
    Stop,
}

impl Watcher {
    /// Watches `path`, and calls `on_change` on a thread of its own. Fails if the folder does not
    /// exist, or the system refuses to watch it.
    pub fn new(path: impl AsRef<Path>, on_change: impl FnMut() + Send + 'static) -> Result<Self> {
        let path = path.as_ref();
        let path =
            std::path::absolute(path).context(|| format!("cannot watch {}", path.display()))?;
        Self::of_files(move || [path.clone()].into(), on_change)
    }

    /// Watches the absolute paths that `list` gives, and asks it again at each poll. A file that
    /// joins or leaves the list counts as a change, unless `on_change` has just run.
    #[doc(hidden)]
    pub fn of_files(
        list: impl Fn() -> BTreeSet<PathBuf> + Send + 'static,
        on_change: impl FnMut() + Send + 'static,
    ) -> Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let sender = messages.clone();
        let forward = move |event: notify::Result<Event>| {
            _ = event.map(|event| sender.send(Message::Event(event)).is_ok());
        };
        let events = notify::recommended_watcher(forward).map_err(std::io::Error::other)?;
        let mut files = Files { events, watched: BTreeMap::new(), is_relisted: false };
        for path in list() {
            let mut file = Watched::new(&path);
            file.subscribe(&mut files.events)
                .context(|| format!("cannot watch {}", path.display()))?;
            files.watched.insert(path, file);
        }
        let thread = thread::Builder::new()
            .name("opdock-watch".to_owned())
            .spawn(move || files.serve(&inbox, list, on_change))?;
        Ok(Self { messages, thread: Some(thread) })
    }
}

impl Plugin {
    /// Reloads the plugin after each finished build of one of its files, and passes the outcome to
    /// `on_reload`. Fails if the plugin is uninstalled, or one of its folders cannot be watched.
    ///
    /// # Safety
    /// As for [`Plugin::reload`], of every build that appears while the watcher lives.
    pub unsafe fn watch(
        &self,
        mut on_reload: impl FnMut(Result<()>) + Send + 'static,
    ) -> Result<Watcher> {
        let (plugin, files) =
            (self.clone(), Arc::new(Mutex::new(BTreeSet::from_iter(self.files()?))));
        let listed = files.clone();
        Watcher::of_files(
            move || lock(&listed).clone(),
            move || {
                // SAFETY: the caller trusts every build that appears while the watcher lives.
                let outcome = unsafe { plugin.reload() };
                lock(&files).extend(plugin.files().unwrap_or_default());
                on_reload(outcome);
            },
        )
    }
}

/// Waits for a callback that is under way, so that none runs afterwards.
impl Drop for Watcher {
    fn drop(&mut self) {
        _ = self.messages.send(Message::Stop);
        let is_another = |other: &JoinHandle<()>| other.thread().id() != thread::current().id();
        _ = self.thread.take().filter(is_another).map(JoinHandle::join);
    }
}

#[derive(Default)]
struct Watched {
    path: PathBuf,
    /// The file without symbolic links, while its folder is subscribed to.
    target: Option<PathBuf>,
    stamp: Option<FileStamp>,
    /// The time of the last change, until that has been dealt with.
    changed: Option<Instant>,
    has_writer: bool,
}

fn stamp(path: &Path) -> Option<FileStamp> {
    path.metadata().ok().as_ref().map(FileStamp::from)
}

impl Watched {
    fn new(path: &Path) -> Self {
        Self { path: path.into(), stamp: stamp(path), ..Self::default() }
    }

    /// Subscribes to the folder, since a build often replaces the file.
    fn subscribe(&mut self, events: &mut RecommendedWatcher) -> Result<()> {
        let folder = |file: &Path| file.parent().unwrap_or(file).to_owned();
        let name = self.path.file_name().unwrap_or_default();
        let target = self
            .path
            .canonicalize()
            .or_else(|_| folder(&self.path).canonicalize().map(|folder| folder.join(name)))?;
        if self.target.as_ref() != Some(&target) {
            events
                .watch(&folder(&target), RecursiveMode::NonRecursive)
                .map_err(std::io::Error::other)?;
            (self.target, self.has_writer) = (Some(target), false);
        }
        Ok(())
    }

    fn note(&mut self, event: &Event) {
        let Some(target) = &self.target else { return };
        let concerns =
            |wanted: Option<&Path>| event.paths.iter().any(|path| Some(&**path) == wanted);
        match event.kind {
            EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))
                if concerns(target.parent()) =>
            {
                self.target = None;
            }
            _ if !concerns(Some(target)) => {}
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => self.has_writer = false,
            EventKind::Access(_) | EventKind::Modify(ModifyKind::Metadata(_)) => {}
            kind => {
                // Only Linux reports that a writer has closed the file.
                self.has_writer = cfg!(target_os = "linux")
                    && matches!(kind, EventKind::Modify(ModifyKind::Data(_)));
                self.changed = Some(Instant::now());
            }
        }
    }

    /// Says whether the file has been left alone for long enough.
    fn look(&mut self, events: &mut RecommendedWatcher) -> bool {
        _ = self.subscribe(events);
        let stamp = stamp(&self.path);
        if stamp != self.stamp {
            (self.stamp, self.changed) = (stamp, Some(Instant::now()));
        }
        let quiet = if self.has_writer { QUIET_WHILE_OPEN } else { QUIET };
        self.changed.is_none_or(|changed| changed.elapsed() >= quiet)
    }

    fn take_new_build(&mut self) -> bool {
        self.changed.take().is_some()
            && self.stamp.is_some()
            && !LibraryFile::is_unfinished(&self.path)
    }
}

struct Files {
    events: RecommendedWatcher,
    watched: BTreeMap<PathBuf, Watched>,
    /// Whether the list has changed since the last call back.
    is_relisted: bool,
}

impl Files {
    /// Says whether the list has changed.
    fn follow(&mut self, list: BTreeSet<PathBuf>) -> bool {
        let differs = !self.watched.keys().eq(&list);
        self.watched.retain(|path, _| list.contains(path));
        for path in list {
            self.watched.entry(path).or_insert_with_key(|path| Watched::new(path));
        }
        differs
    }

    /// Files that change together are one build, so each is looked at, and all must be quiet.
    fn take_new_build(&mut self) -> bool {
        let look = |are_quiet, file: &mut Watched| file.look(&mut self.events) && are_quiet;
        if !self.watched.values_mut().fold(true, look) {
            return false;
        }
        let rebuilt =
            self.watched.values_mut().map(Watched::take_new_build).filter(|it| *it).count();
        std::mem::take(&mut self.is_relisted) || rebuilt > 0
    }

    fn folders(&self) -> BTreeSet<PathBuf> {
        self.watched.values().filter_map(|it| Some(it.target.as_ref()?.parent()?.into())).collect()
    }

    fn serve(
        mut self,
        inbox: &Receiver<Message>,
        list: impl Fn() -> BTreeSet<PathBuf>,
        mut on_change: impl FnMut(),
    ) {
        let mut next_look = Instant::now();
        loop {
            match inbox.recv_timeout(next_look.saturating_duration_since(Instant::now())) {
                Ok(Message::Event(event)) => {
                    self.watched.values_mut().for_each(|it| it.note(&event))
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let before = self.folders();
                    if self.follow(list()) {
                        self.is_relisted = true;
                    } else if self.take_new_build() {
                        on_change();
                        self.follow(list());
                    }
                    before.difference(&self.folders()).for_each(|it| _ = self.events.unwatch(it));
                    next_look = Instant::now() + POLL;
                }
            }
        }
    }
}
