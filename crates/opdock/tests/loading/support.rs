use opdock::plugins::{InstallOptions, Plugin};
use opdock::{LoadOptions, Module, Result, registry};
use opdock_testkit::{TempDir, native_plugin, run, scratch};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A folder of builds of `plugin.c`, which lists its options. Each test has its own prefix.
pub struct Builds {
    folder: TempDir,
    prefix: &'static str,
}

impl Builds {
    pub fn new(prefix: &'static str) -> Self {
        Self { folder: scratch(), prefix }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// Compiles a fixture. An option is a flag, `NAME=number`, or `NAME:text`.
    pub fn compile(&self, source: &str, name: &str, options: &[&str]) -> PathBuf {
        let flag = |option: &&str| match option.split_once(':') {
            _ if option.starts_with('-') => option.to_string(),
            Some((name, text)) => format!("-D{name}=\"{text}\""),
            None => format!("-D{option}"),
        };
        let mut flags: Vec<String> = options.iter().map(flag).collect();
        if !flags.iter().any(|flag| flag.starts_with("-DPREFIX")) {
            flags.push(format!("-DPREFIX=\"{}\"", self.prefix));
        }
        flags.push(format!("-L{}", self.folder().display()));
        let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
        let source = Path::new("tests/fixtures/loading").join(source);
        native_plugin(source.to_str().unwrap(), self.path(name), &flags)
    }

    /// Compiles `text`, after `opdock.h`, as the file `name`. The library has that name with `.so`.
    pub fn inline(&self, name: &str, text: &str, options: &[&str]) -> PathBuf {
        let source = self.path(name);
        std::fs::write(&source, format!("#include <opdock.h>\n{text}\n")).unwrap();
        let library = Path::new(name).with_extension("so");
        self.compile(source.to_str().unwrap(), library.to_str().unwrap(), options)
    }

    pub fn build(&self, name: &str, options: &[&str]) -> PathBuf {
        self.compile("plugin.c", name, options)
    }

    /// A plugin whose version, 7, comes from `lib<prefix>.so`, which it looks for in `run_path`.
    pub fn with_dependency(&self, run_path: &str, support_options: &[&str]) -> PathBuf {
        let options = [&["FUNCTION=support_version"], support_options].concat();
        self.compile("support.c", &format!("lib{}.so", self.prefix), &options);
        let flags = [format!("-l{}", self.prefix), format!("-Wl,-rpath,{run_path}")];
        self.build("plugin.so", &["VERSION=support_version()", &flags[0], &flags[1]])
    }
}

pub fn load(path: impl AsRef<Path>) -> Result<Module> {
    load_with(LoadOptions::new(), path)
}

pub fn load_with(options: LoadOptions, path: impl AsRef<Path>) -> Result<Module> {
    // SAFETY: the tests load only their own fixtures.
    unsafe { options.load(path) }
}

pub fn install(name: &str, path: impl AsRef<Path>) -> Result<Plugin> {
    // SAFETY: the tests install only their own fixtures.
    unsafe { InstallOptions::new().name(name).reloadable(true).install(path) }
}

pub fn install_plainly(name: &str, path: impl AsRef<Path>) -> Result<Plugin> {
    // SAFETY: the tests install only their own fixtures.
    unsafe { InstallOptions::new().name(name).install(path) }
}

pub fn reload(plugin: &Plugin) -> Result<()> {
    // SAFETY: each new build is one of the tests' own fixtures.
    unsafe { plugin.reload() }
}

pub fn call(plugin: &Plugin, function: &str) -> i64 {
    plugin.function(function).unwrap().call(()).unwrap().get().unwrap()
}

pub fn version(module: &Module) -> i64 {
    module.function("version").unwrap().call_as(()).unwrap()
}

/// What a global function returns, if there is one.
pub fn global(name: &str) -> Option<i64> {
    registry::find(name).map(|function| function.call_as(()).unwrap())
}

/// `bytes` with each `old` changed to `new`, which has the same length.
pub fn patched(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut result = bytes.to_vec();
    for (at, _) in bytes.windows(old.len()).enumerate().filter(|(_, part)| *part == old.as_bytes())
    {
        result[at..at + old.len()].copy_from_slice(new.as_bytes());
    }
    assert!(result != bytes, "{old} is not there");
    result
}

/// The command that runs the current test alone, or `None` in the process that it starts.
pub fn own_process() -> Option<Command> {
    const MARK: &str = "OPDOCK_TEST_IS_ALONE";
    std::env::var_os(MARK).is_none().then(|| {
        let mut command = opdock_testkit::command(std::env::current_exe().unwrap());
        let test = std::thread::current();
        command.args(["--exact", test.name().unwrap(), "--nocapture"]).env(MARK, "1");
        command
    })
}

/// Runs `body` in a process of its own, for a test that changes or measures the whole process.
pub fn alone(variables: &[(&str, &str)], body: impl FnOnce()) {
    let Some(mut command) = own_process() else { return body() };
    let report = run(command.envs(variables.iter().copied()));
    assert!(report.contains("1 passed"), "{report}");
    print!("{report}");
}
