//! Libraries in workers. Each new worker loads the builds that the first one did.

use super::death::Failure;
use super::lease::Session;
use super::pool::Pool;
use super::request::{Outgoing, Role};
use crate::Service;
use crate::child::services::{DESCRIBE, FUNCTION, LOAD};
use crate::link::wire::{self, Request, Token};
use opdock_core::{Bytes, Context, Function, Result, Value, error};
use opdock_runtime::{KeptFile, LoadOptions};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

/// What `LOAD` gives.
type Loaded = (Vec<(PathBuf, String)>, bool, Vec<Bytes>);

/// A step that each worker takes before its first call.
pub(super) enum Preparation {
    Service(&'static Service, Vec<Value>),
    /// The library's own file comes first, and then those of its support libraries.
    Load(Vec<KeptFile>, LoadOptions),
}

impl Session<'_> {
    fn serve(&mut self, service: &'static Service, args: &[Value]) -> Result<Value, Failure> {
        let call = Request::Call { writable: 0, threads: usize::MAX };
        let mut request = Outgoing::new(self.pool, &call)?;
        wire::put(&mut request.bytes, &Token::Service(service.position()))?;
        args.iter().try_for_each(|arg| request.add(arg, 0, Role::Input))?;
        self.send(&request)
    }
}

impl Preparation {
    /// The positions of its files that are no longer what was loaded.
    pub(super) fn changed_files(&self) -> Vec<usize> {
        let Self::Load(files, _) = self else { return Vec::new() };
        (0..files.len()).filter(|at| !files[*at].is_unchanged()).collect()
    }

    pub(super) fn run(&self, session: &mut Session<'_>) -> Result<Value, Failure> {
        let (files, options) = match self {
            Self::Service(service, args) => return session.serve(service, args),
            Self::Load(files, options) => (files, options),
        };
        let changed = self.changed_files();
        for file in changed.iter().map(|at| &files[*at]) {
            let path = file.path().as_os_str().as_encoded_bytes().to_vec();
            let copy = Some(file.copy().as_fd());
            session.worker.tell(&Request::Substitute { path }, copy, session.patience)?;
        }
        // Changed support libraries load first, or the system's loader would find the new files.
        for support in changed.into_iter().rev().filter(|at| *at > 0) {
            session.serve(&LOAD, &[files[support].path().into(), LoadOptions::new().to_value()])?;
        }
        let loaded = session.serve(&LOAD, &[files[0].path().into(), options.to_value()])?;
        for (path, sha256) in loaded.get::<Loaded>()?.0 {
            if files.iter().any(|file| file.path() == path && file.sha256() != sha256) {
                let error = error!(OSError, "{} changed while it was loading", path.display());
                return Err(error.into());
            }
        }
        Ok(loaded)
    }
}

/// A library that a pool's workers have loaded.
#[derive(Clone)]
pub struct IsolatedLibrary {
    pool: Pool,
    path: PathBuf,
    /// The path and the SHA-256 of its file, and then of its support libraries.
    pub files: Vec<(PathBuf, String)>,
    /// Whether TVM has compiled it.
    pub is_compiled_by_tvm: bool,
    /// The parts of the manifest that it exports.
    pub manifest_parts: Vec<Bytes>,
}

impl Pool {
    /// Loads a library into each worker. No call may have been made yet. Fails with the loader's
    /// error, with a `RuntimeError` if the worker crashes, and with a `TimeoutError` if it hangs.
    ///
    /// # Safety
    /// This runs the library's code, with all the rights of this process.
    pub unsafe fn load(&self, path: &Path, options: LoadOptions) -> Result<IsolatedLibrary> {
        let path = std::path::absolute(path)?;
        let args = vec![path.as_path().into(), options.to_value()];
        let (files, is_compiled_by_tvm, manifest_parts): Loaded =
            self.run_once(&Preparation::Service(&LOAD, args))?.get()?;
        let keep = |(path, sha256): &(PathBuf, String)| {
            KeptFile::new(path, sha256).context(|| format!("cannot keep {}", path.display()))
        };
        let kept: Vec<KeptFile> = files.iter().map(keep).collect::<Result<_>>()?;
        kept.first().filter(|own| own.path() == path).ok_or("its worker loaded another file")?;
        self.add_preparation(Preparation::Load(kept, options));
        Ok(IsolatedLibrary { pool: self.clone(), path, files, is_compiled_by_tvm, manifest_parts })
    }
}

impl IsolatedLibrary {
    /// One of its functions, with that one's documentation and metadata. Fails with an
    /// `AttributeError` if it has none of this name.
    pub fn function(&self, name: &str) -> Result<(Function, Option<String>, Option<String>)> {
        let args = vec![self.path.as_path().into(), name.into()];
        let (doc, metadata) =
            self.pool.run_once(&Preparation::Service(&DESCRIBE, args.clone()))?.get()?;
        Ok((self.pool.function(&FUNCTION, args), doc, metadata))
    }
}
