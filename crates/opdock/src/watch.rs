//! Notices when a library has been rebuilt.
//!
//! The system's events say when a writer starts and ends. A slow poll covers what they miss: a
//! folder that is made again, a symbolic link that moves, a network file system.

use crate::plugins::Plugin;
use crate::{Context, LibraryFile, Result, error};
use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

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
    pub fn new(
        path: impl AsRef<Path>,
        mut on_change: impl FnMut() + Send + 'static,
    ) -> Result<Self> {
        let path = path.as_ref();
        let path =
            std::path::absolute(path).context(|| format!("cannot watch {}", path.display()))?;
        Self::start(vec![path], move |_| on_change())
    }

    /// `on_change` gets a function that adds a file to those that are watched.
    fn start(
        paths: Vec<PathBuf>,
        on_change: impl FnMut(&mut dyn FnMut(PathBuf)) + Send + 'static,
    ) -> Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let files =
            paths.iter().map(|path| Watched::new(path, &messages)).collect::<Result<_>>()?;
        let sender = messages.clone();
        let thread = thread::Builder::new()
            .name("opdock-watch".to_owned())
            .spawn(move || serve(files, &sender, &inbox, on_change))?;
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
        let plugin = self.clone();
        Watcher::start(self.files()?, move |watch_too| {
            // SAFETY: the caller trusts every build that appears while the watcher lives.
            let outcome = unsafe { plugin.reload() };
            plugin.files().unwrap_or_default().into_iter().for_each(watch_too);
            on_reload(outcome);
        })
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

/// Which file a path leads to, its size, and when it was written.
type Stamp = Option<((u64, u64), u64, SystemTime)>;

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    #[cfg(unix)]
    let identity = {
        use std::os::unix::fs::MetadataExt;
        (file.dev(), file.ino())
    };
    #[cfg(windows)]
    let identity = (0, std::os::windows::fs::MetadataExt::creation_time(&file));
    Some((identity, file.len(), file.modified().ok()?))
}

struct Watched {
    path: PathBuf,
    events: RecommendedWatcher,
    /// The file without symbolic links, while its folder is subscribed to.
    target: Option<PathBuf>,
    stamp: Stamp,
    /// The time of the last change, until that has been dealt with.
    changed: Option<Instant>,
    has_writer: bool,
}

impl Watched {
    fn new(path: &Path, messages: &Sender<Message>) -> Result<Self> {
        let messages = messages.clone();
        let forward = move |event: notify::Result<Event>| {
            _ = event.map(|event| messages.send(Message::Event(event)).is_ok());
        };
        let start = || -> Result<Self> {
            let events =
                notify::recommended_watcher(forward).map_err(|error| error!(OSError, "{error}"))?;
            let (path, stamp) = (path.to_owned(), stamp(path));
            let mut new =
                Self { path, events, target: None, stamp, changed: None, has_writer: false };
            new.subscribe().map(|()| new)
        };
        start().context(|| format!("cannot watch {}", path.display()))
    }

    /// Subscribes to the folder, since a build often replaces the file.
    fn subscribe(&mut self) -> Result<()> {
        let folder = |file: &Path| file.parent().unwrap_or(file).to_owned();
        let name = self.path.file_name().unwrap_or_default();
        let target = self
            .path
            .canonicalize()
            .or_else(|_| folder(&self.path).canonicalize().map(|folder| folder.join(name)))?;
        if self.target.as_ref() != Some(&target) {
            _ = self.target.take().map(|old| self.events.unwatch(&folder(&old)));
            let subscribed = self.events.watch(&folder(&target), RecursiveMode::NonRecursive);
            subscribed.map_err(|error| error!(OSError, "{error}"))?;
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
    fn look(&mut self) -> bool {
        _ = self.subscribe();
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

fn serve(
    mut files: Vec<Watched>,
    messages: &Sender<Message>,
    inbox: &Receiver<Message>,
    mut on_change: impl FnMut(&mut dyn FnMut(PathBuf)),
) {
    let mut next_look = Instant::now();
    loop {
        match inbox.recv_timeout(next_look.saturating_duration_since(Instant::now())) {
            Ok(Message::Event(event)) => files.iter_mut().for_each(|file| file.note(&event)),
            Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                // Files that change together are one build, so none of them is skipped over.
                let mut count = |test: fn(&mut Watched) -> bool| {
                    files.iter_mut().map(test).filter(|yes| *yes).count()
                };
                if count(|file| !file.look()) == 0 && count(Watched::take_new_build) > 0 {
                    on_change(&mut |path| {
                        if files.iter().all(|file| file.path != path) {
                            files.extend(Watched::new(&path, messages));
                        }
                    });
                }
                next_look = Instant::now() + POLL;
            }
        }
    }
}
