//! What a build tells its caller while it runs.

/// News of a build, for [`Build::run_with`](crate::Build::run_with). A cached step has none.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A program has been started, to do something such as "compile kernels.c".
    Step(&'a str),
    /// What a program said on its stderr, although it succeeded.
    Warnings(&'a str),
}

pub(crate) type Observer<'a> = &'a dyn Fn(Progress<'_>);

pub(crate) fn print_warnings(progress: Progress<'_>) {
    if let Progress::Warnings(text) = progress {
        _ = crate::os::write_to_stderr(text);
    }
}
