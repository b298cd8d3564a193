"""`opdock bindgen`."""

import shutil
import subprocess


def test_fresh_bindings_compile_and_run(cli, cargo_build, repo, test_env, showcase):
    fixtures = repo / "tests/fixtures/authoring"
    libraries = {
        "compiled": test_env / "libs/cpu.so",
        "shapes": cli("build", fixtures / "shapes.cc"),
        "showcase": showcase,
        "xgrammar": test_env / "libs/libxgrammar_bindings.so",
    }
    for name, library in libraries.items():
        cli("bindgen", library, "-o", f"{name}.rs")
    shutil.copy(fixtures / "use_bindings.rs", cli.folder)

    crate = cargo_build("-p", "opdock")
    options = ["--edition=2024", "--extern", f"opdock={crate}", f"-L{crate.parent / 'deps'}"]
    subprocess.run(["rustc", *options, "-Dwarnings", "use_bindings.rs"], cwd=cli.folder, check=True)
    program = [cli.folder / "use_bindings", *libraries.values()]
    assert subprocess.check_output(program, text=True) == "done\n"

    # No library's doc comment has become a doctest.
    doctests = ["rustdoc", "--test", *options, "use_bindings.rs"]
    assert "running 0 tests" in subprocess.check_output(doctests, cwd=cli.folder, text=True)


def test_the_examples_bindings_are_current(cli, repo, test_env):
    library = test_env / "libs/libxgrammar_bindings.so"
    fresh = cli("bindgen", library, "--only", "TokenizerInfo,GrammarCompiler,GrammarMatcher")
    assert (repo / "crates/opdock/examples/xgrammar/bindings.rs").read_text() == fresh + "\n"
    assert "`Tokeniser`" in cli.fails("bindgen", library, "--only", "Tokeniser")


def test_only_earlier_bindings_are_replaced(cli, showcase):
    for _ in range(2):
        cli("bindgen", showcase, "-o", "bindings.rs")
    mine = cli.write("main.rs", "fn main() {}")
    assert "not written by `opdock bindgen`" in cli.fails("bindgen", showcase, "-o", mine)
    assert mine.read_text() == "fn main() {}"
