"""`opdock build` and its cache."""

import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path


def spy(cli, on_link: str = "") -> Path:
    """Makes the C compiler a script that logs each link, and runs `on_link` after it."""
    script = f'cc "$@" || exit\ncase "$*" in *-shared*) echo >> links; {on_link} ;; esac'
    cli.env["CC"] = str(cli.write("tools/cc", f"#!/bin/sh\n{script}\n"))
    return cli.write("links", "")


def test_a_build_is_cached_by_sources_headers_flags_and_compiler(cli):
    links = spy(cli)
    header = cli.write("odd $dir #1/include/value.h", "#define VALUE 1")
    source = cli.write_constant("odd $dir #1/a b.c", "VALUE + MORE", '#include "value.h"')

    def build(more=0):
        library = cli("build", source.parent, f"-DMORE={more}")
        return int(cli("call", library, "get")), len(links.read_text())

    assert [build(), build()] == [(1, 1), (1, 1)]
    source.touch()
    assert build() == (1, 1)

    times = header.stat()
    header.write_text("#define VALUE 2")
    os.utime(header, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert build() == (2, 2)
    assert build(more=10) == (12, 3)

    nearer = cli.write("odd $dir #1/value.h", "#define VALUE 3")
    assert build() == (3, 4)
    nearer.unlink()
    assert build() == (2, 4)

    cli.write_constant("odd $dir #1/a b.c", 5)
    assert build() == (5, 5)
    spy(cli, on_link="true")
    assert build() == (5, 1)


def test_concurrent_builds_compile_once(cli):
    links = spy(cli, on_link="sleep 0.3")
    cli.write_constant("plugin.c", 7)
    builds = [cli.start("build", "plugin.c") for _ in range(6)]
    (output,) = {build.communicate()[0] for build in builds}
    assert [build.returncode for build in builds] == [0] * 6
    assert (cli("call", output.strip(), "get"), links.read_text()) == ("7", "\n")


def test_an_interrupted_build_is_not_taken_for_finished(cli):
    halve_and_kill = 'for last; do :; done; truncate -s 4000 "$last"; kill -9 $PPID'
    spy(cli, on_link=f"if [ -e interrupt ]; then rm interrupt; {halve_and_kill}; fi")
    cli.write("interrupt", "")
    cli.write_constant("plugin.c", 7)
    killed = cli.start("build", "plugin.c")
    assert (killed.communicate()[0], killed.returncode) == ("", -signal.SIGKILL)
    assert cli("call", "plugin.c", "get") == "7"
    assert len(list(cli.cache.rglob("*.so"))) == 1


def test_an_edit_during_a_build_is_not_missed(cli):
    spy(cli, on_link="if [ -e next ]; then mv next plugin.c; fi")
    cli.write_constant("plugin.c", 1)
    cli.write_constant("next", 2)
    assert cli("call", "plugin.c", "get") == "2"


def test_compiler_errors_arrive_whole(cli):
    cli.write("bad.c", "".join(f"int f{n}(void) {{ return missing{n}; }}\n" for n in range(900)))
    error = cli.fails("build", "bad.c")
    assert all(f"bad.c:{n + 1}:" in error for n in range(900))


def test_c_and_cpp_mix_and_the_result_can_be_copied(cli):
    cli.write_constant("mixed/main.c", "length()", "int length(void);")
    length = 'extern "C" int length() { return std::to_string(1234).size(); }'
    cli.write("mixed/src/deep/main.cc", f"#include <string>\n{length}")
    assert cli("build", "mixed", "-o", "mixed.so") == str(cli.folder / "mixed.so")
    assert cli("call", "mixed.so", "get") == "4"


def test_a_plugins_names_are_its_own_and_its_support_library_sees_them(cli):
    shared = "inline int& counter() { static int n; return n; }\n"
    weak = "__attribute__((weak)) int hook() { return 0; }"
    cli.write("support.cc", f"{shared}{weak}\nint bump() {{ counter()++; return hook(); }}")
    compile_support = ["c++", "-shared", "-fPIC", "support.cc", "-o", "libsupport.so"]
    subprocess.run(compile_support, cwd=cli.folder, check=True)
    # The C library has these two names as well.
    own = 'extern "C" { int daylight = 100; long step(long v) { return v + 1000; } }'
    prologue = f"{shared}{own}\nint bump();\nint hook() {{ return 10; }}"
    cli.write_constant(
        "plugin.cc", "[] { int n = bump(); return step(n + counter()); }() + daylight", prologue
    )
    cli.env["LDFLAGS"] = f"-L. -lsupport -Wl,-rpath,{cli.folder}"
    result = (ctypes.c_int64 * 2)()
    ctypes.CDLL(cli("build", "plugin.cc"))["__tvm_ffi_get"](None, None, 0, result)
    assert result[1] == 1111


def test_assembly_gets_no_executable_stack_but_code_that_asks_does(cli):
    def stack(*inputs):
        headers = subprocess.check_output(["readelf", "-lW", cli("build", *inputs)], text=True)
        return next(line.split()[-2] for line in headers.splitlines() if "GNU_STACK" in line)

    subprocess.run(["cc", "-c", cli.write("plain.s", ".data\n")], cwd=cli.folder, check=True)
    assert stack(cli.write_constant("a.c", 1), "plain.o") == "RW"
    assert stack("a.c", "--", "-Wa,--execstack") == "RWE"


def test_the_cache_is_private(cli):
    cli("build", cli.write_constant("plugin.c", 1))
    (builds,) = cli.cache.iterdir()
    assert [folder.stat().st_mode & 0o777 for folder in (cli.cache, builds)] == [0o700, 0o700]
    builds.chmod(0o777)
    assert "not private" in cli.fails("build", "plugin.c")


def test_pruning_keeps_what_is_in_use(cli):
    links, mine = spy(cli), cli.write("cache/mine.txt", "")
    replaced, current = (Path(cli("build", cli.write_constant("a.c", n))) for n in (1, 2))
    forgotten = Path(cli("build", cli.write_constant("b.c", 3)))
    long_ago = time.time() - 40 * 24 * 3600
    for path in cli.cache.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    assert cli("cache", "--prune", 41).startswith("removed 0 B\n")

    assert cli("build", "a.c") == str(current)
    assert " kB\n" in cli("cache", "--prune", 39)
    assert [path.exists() for path in (current, replaced, forgotten.parents[1])] == [1, 0, 0]
    assert (cli("call", "a.c", "get"), len(links.read_text())) == ("2", 3)

    cli("cache", "--prune", 0)
    assert cli("cache").startswith(f"0 B in {cli.cache}") and mine.exists()
    assert (cli("call", "a.c", "get"), len(links.read_text())) == ("2", 4)


def test_pruning_waits_for_a_build(cli):
    links = spy(cli, on_link="sleep 1")
    build = cli.start("build", cli.write_constant("plugin.c", 7))
    while not links.read_text():
        assert build.poll() is None
        time.sleep(0.01)
    assert cli("cache", "--prune", 0).splitlines()[1].startswith("0 B in")
    assert (build.communicate()[1], build.returncode) == ("", 0)


def test_bad_input_is_explained(cli, test_env):
    assert "cannot read absent.c" in cli.fails("build", "absent.c")
    assert "is not a source" in cli.fails("build", cli.write("empty/notes.txt", ""))
    assert "nothing to build in empty" in cli.fails("build", "empty")
    cli.write("plugin.cc", "#include <tvm/ffi/c_api.h>")
    assert "overwrite the source" in cli.fails("build", "plugin.cc", "-o", "plugin.cc")
    assert "tvm/ffi/c_api.h" in cli.fails("build", "plugin.cc", "--tvm-ffi", "empty")

    for name in ("python", "python3"):
        cli.write(f"bare/{name}", "#!/bin/sh\nexit 1")
    cli.env.update(PATH=f"{cli.folder / 'bare'}:{cli.env['PATH']}", VIRTUAL_ENV="")
    assert "pip install apache-tvm-ffi" in cli.fails("build", "plugin.cc")
    assert cli("build", "plugin.cc", "--tvm-ffi", test_env / "reference").endswith("libplugin.so")

    cli.env["NVCC"] = "absent-nvcc"
    assert "install it, or set NVCC" in cli.fails("build", cli.write("kernel.cu", ""))


def test_one_rust_file_builds_and_an_unsupported_type_is_explained(cli):
    cli.write("lone.rs", "#[opdock_core::export]\nfn get() -> i64 { 7 }")
    assert cli("call", "lone.rs", "get") == "7"
    (lock,) = cli.cache.rglob("Cargo.lock")
    os.truncate(lock, 200)
    assert cli("call", "lone.rs", "get") == "7"
    cli.write("lone.rs", "#[opdock_core::export]\nfn get(_: std::fs::File) -> std::fs::File {}")
    error = cli.fails("build", "lone.rs")
    assert "`File` cannot be a parameter of a function of the ABI" in error
    assert "`File` cannot be returned from a function of the ABI" in error
