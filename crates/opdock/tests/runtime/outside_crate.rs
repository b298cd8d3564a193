//! A user's crate, with opdock as a git dependency and no other set-up.

use opdock_testkit::{cached_plugin, prerequisite, repo, run, scratch};
use std::path::Path;
use std::process::Command;

const MAIN: &str = r#"
fn main() -> opdock::Result<()> {
    // SAFETY: this is the test's own plugin.
    let plugin = unsafe { opdock::Module::load(std::env::args().nth(1).unwrap()) }?;
    let squares: Vec<i64> = plugin.function("squares")?.call_as(([1, 2, 3],))?;
    println!("{} {squares:?}", plugin.function("greet")?.call_as::<String>(("outsider",))?);
    Ok(())
}
"#;

fn git(folder: &Path, args: &[&str]) -> String {
    let mut git = Command::new("git");
    git.current_dir(folder).args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
    run(git.args(args))
}

/// Commits a copy of the working tree, so that the test sees what is about to be committed.
fn publish(origin: &Path) {
    let files = git(&repo(""), &["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    for file in files.split('\0').filter(|file| repo(file).is_file()) {
        std::fs::create_dir_all(origin.join(file).parent().unwrap()).unwrap();
        std::fs::copy(repo(file), origin.join(file)).unwrap();
    }
    git(origin, &["init", "--quiet"]);
    git(origin, &["add", "."]);
    git(origin, &["commit", "--quiet", "--no-gpg-sign", "--message", "Snapshot"]);
}

/// Cargo keeps a clone of each git dependency, named after the last part of its URL.
fn forget_clones(name: &str) {
    let home = std::env::var_os("CARGO_HOME").map(Into::into);
    let home = home.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cargo"));
    let folders = ["git/db", "git/checkouts"].map(|folder| std::fs::read_dir(home.join(folder)));
    for clone in folders.into_iter().flatten().flatten().flatten() {
        if clone.file_name().to_string_lossy().starts_with(name) {
            std::fs::remove_dir_all(clone.path()).unwrap();
        }
    }
}

#[test]
fn depends_by_git_url_and_calls_a_cpp_plugin() {
    let Some(headers) = prerequisite("headers/0.1.16") else { return };
    // Linked as a wheel's library is: it asks for a `libtvm_ffi.so` that the host does not have.
    let reference = prerequisite("reference/lib").unwrap();
    let [include, link] =
        [format!("-I{}", headers.display()), format!("-L{}", reference.display())];
    let flags = [&*include, "-DRELEASE=\"outside\"", &link, "-ltvm_ffi"];
    let plugin = cached_plugin("tests/fixtures/interop.cc", &flags);

    let folder = scratch();
    let name = format!("opdock-snapshot-{}-of-test", std::process::id());
    let [origin, user] = [&*name, "user"].map(|name| folder.path().join(name));
    publish(&origin);
    std::fs::create_dir_all(user.join("src")).unwrap();
    std::fs::write(user.join("src/main.rs"), MAIN).unwrap();
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2024'\n\n\
         [dependencies]\nopdock = {{ git = 'file://{}' }}\n\n[profile.dev]\ndebug = false\n",
        origin.display()
    );
    std::fs::write(user.join("Cargo.toml"), manifest).unwrap();
    // The same versions as the workspace, so that a new release elsewhere cannot break the test.
    std::fs::copy(repo("Cargo.lock"), user.join("Cargo.lock")).unwrap();

    let target = user.join("target");
    let mut cargo = Command::new(env!("CARGO"));
    run(cargo.current_dir(&user).args(["build", "--target-dir"]).arg(&target));
    let output = run(Command::new(target.join("debug/user")).arg(plugin).env_clear());
    assert_eq!(output, "hello, outsider [1, 4, 9]\n");
    forget_clones(&name);
}
