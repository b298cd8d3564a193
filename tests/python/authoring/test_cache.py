"""The cache gives what a fresh build would give."""

import fcntl
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

HEADER, ONE, TWO = '#include "v.h"', "#define V 1\n", "#define V 2\n"
LONG_AGO = time.time() - 40 * 24 * 3600


def value(cli, *arguments) -> int:
    return int(cli("call", cli("build", *arguments), "get"))


def shell(cli, script: str) -> None:
    subprocess.run(["sh", "-ec", script], cwd=cli.folder, check=True)


def compiles(cli) -> Path:
    """Makes the C compiler a script that logs each time it compiles."""
    script = 'case " $* " in *" -c "*) echo >> compiles ;; esac\nexec cc "$@"'
    cli.env["CC"] = str(cli.write("tools/cc", f"#!/bin/sh\n{script}\n"))
    return cli.write("compiles", "")


@pytest.mark.parametrize("flags", ["-MD", "-MMD -MP -MF a.d", "-Wp,-MD,a.d", "-g3", "-flto"])
def test_flags_hide_no_header_and_spoil_no_caching(cli, flags):
    log, cli.env["CFLAGS"] = compiles(cli), flags
    cli.write_constant("a.c", "V", HEADER)
    cli.write("v.h", ONE)
    assert (value(cli, "a.c"), value(cli, "a.c"), log.read_text()) == (1, 1, "\n")
    cli.write("v.h", TWO)
    assert value(cli, "a.c") == 2


@pytest.mark.parametrize("folder", ["new\nline", "a\\ b", 'quote"\té:'])
def test_a_path_may_have_any_character(cli, folder):
    source = cli.write_constant(f"{folder}/a.c", "V", HEADER)
    for text, expected in ((ONE, 1), (TWO, 2)):
        cli.write(f"{folder}/v.h", text)
        assert value(cli, source) == expected


def archive(number: int, flags: str = "rc", folder: str = "far") -> str:
    compiled = f"echo 'int v = {number};' | cc -fPIC -xc -c - -o v.o"
    return f"{compiled}; [ -e {folder}/libv.a -a {flags} = rcT ] || ar {flags} {folder}/libv.a v.o"


def define(number: int, file: str) -> str:
    return f"echo '#define V {number}' > {file}"


INCBIN = "#define V *blob\nextern char blob[];" + r'asm(".data\nblob: .incbin \"blob\"\n.text");'
LINKED = "extern int v;\n#define V v"
SCRIPTED = "extern char v[], one[], two[];\n#define V (v == one ? 1 : 2)\nchar one[1], two[1];"
PRECOMPILE = "; cc -O2 -fPIC -xc-header v.h -o v.h.gch; : > v.h"
CHANGES = {
    "has_include": (
        f'#if __has_include("v.h")\n{HEADER}\n#else\n{ONE}#endif',
        [],
        ["true", define(2, "v.h")],
    ),
    "shadowed header": (
        "#include <v.h>",
        ["--", "-isystem", "near", "-idirafter", "far"],
        [define(1, "far/v.h"), define(2, "near/v.h")],
    ),
    "no line markers": (HEADER, ["--", "-P", "-dM"], [define(1, "v.h"), define(2, "v.h")]),
    "precompiled header": (
        "",
        ["--", "-include", "v.h"],
        [define(1, "v.h") + PRECOMPILE, define(2, "v.h") + PRECOMPILE],
    ),
    "nested response file": (
        "#ifdef __OPTIMIZE__\n#define V 1\n#else\n#define V 2\n#endif",
        ["--", "@outer"],
        ["echo @inner > outer; echo -O1 > inner", "echo -O0 > inner"],
    ),
    "incbin": (INCBIN, [], [r"printf '\1' > blob", r"printf '\2' > blob"]),
    "archive": (LINKED, ["-l", "v", "--", "-Lfar"], [archive(1), archive(2)]),
    "thin archive": (LINKED, ["far/libv.a"], [archive(1, "rcT"), archive(2, "rcT")]),
    "shadowed archive": (
        LINKED,
        ["-l", "v", "--", "-Lnear", "-Lfar"],
        [archive(1), archive(2, folder="near")],
    ),
    "linker script": (
        SCRIPTED,
        ["--", "-Wl,outer.ld"],
        [
            "echo 'INCLUDE inner.ld' > outer.ld; echo 'v = one;' > inner.ld",
            "echo 'v = two;' > inner.ld",
        ],
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_changes_the_result_is_noticed(cli, change):
    prologue, arguments, steps = CHANGES[change]
    cli.write_constant("a.c", "V", prologue)
    shell(cli, "mkdir near far")
    for expected, step in enumerate(steps, 1):
        shell(cli, step)
        assert value(cli, "a.c", *arguments) == expected


def test_what_a_wrapper_adds_is_noticed(cli):
    """The flag shows in no preprocessed text, as with the meaning of `-march=native`."""
    cli.env["CC"] = str(cli.write("wrapper", '#!/bin/sh\nexec cc "$@" $(cat extra)\n'))
    cli.write_constant("a.c", "sizeof(enum { A })")
    for flag, expected in (("", 4), ("-fshort-enums", 1)):
        cli.write("extra", flag)
        assert value(cli, "a.c") == expected


def test_the_time_is_that_of_this_build(cli):
    cli.write_constant("a.c", "__TIME__[7] - '0'")
    for second in (1, 2):
        cli.env["SOURCE_DATE_EPOCH"] = str(second)
        assert value(cli, "a.c") == second
    del cli.env["SOURCE_DATE_EPOCH"]
    # The time moves on while this compiles, which is no edit.
    script = 'case " $* " in *" -c "*) sleep 1 ;; esac\nexec cc "$@"'
    cli.env["CC"] = str(cli.write("slow", f"#!/bin/sh\n{script}\n"))
    assert value(cli, "a.c") != value(cli, "a.c")


def test_an_edit_that_is_undone_during_a_build_is_not_missed(cli):
    swap = 'rm once; cp a.c saved; cp other.c a.c; cc "$@"; cp saved a.c; exit'
    script = f'case " $* " in *" -c "*) [ -e once ] && {{ {swap}; }} ;; esac\nexec cc "$@"'
    cli.env["CC"] = str(cli.write("swapper", f"#!/bin/sh\n{script}\n"))
    cli.write("once", "")
    cli.write_constant("a.c", 1)
    cli.write_constant("other.c", 2)
    assert value(cli, "a.c") == 1


def test_linking_again_compiles_nothing_and_keeps_the_file(cli):
    log, source = compiles(cli), cli.write_constant("a.c", 1)
    library = Path(cli("build", source, "-l", "m"))
    written = library.stat().st_ctime_ns
    assert cli("build", source, "-l", "m") == str(library)
    assert (library.stat().st_ctime_ns, log.read_text()) == (written, "\n")


DAMAGE = {
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "altered": lambda file: file.write_bytes(file.read_bytes().replace(b"\x67\x45\x23", b"abc")),
    "missing": Path.unlink,
    "a folder": lambda file: (file.unlink(), file.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again(cli, damage):
    cli("build", cli.write_constant("a.c", 0x1234567))
    for pattern in ("*.so", "*.*", "*"):
        for file in [path for path in cli.cache.rglob(pattern) if path.is_file()]:
            DAMAGE[damage](file)
        assert value(cli, "a.c") == 0x1234567


def test_an_unusable_home_is_explained(cli):
    cli.env.update(OPDOCK_CACHE_DIR="", XDG_CACHE_HOME="", HOME=str(cli.write("home", "")))
    assert "set OPDOCK_CACHE_DIR" in cli.fails("build", cli.write_constant("a.c", 1))


def test_pruning_covers_all_that_is_stored(cli):
    digest = "0123456789abcdef" * 2
    old = [f"builds-v1/{digest}/{part}" for part in ("lock", "latest", f"{digest}/liba.so")]
    old += [f"sources/{digest}/inline.c", "received-v1/old/a.so", "copies-v1/old"]
    kept = ["sources/mine/inline.c", f"sources/{digest[::-1]}/mine.c", "copies-v1/running"]
    files = [cli.write(f"cache/{name}", "x" * 100) for name in [*old, *kept, "received-v1/new/a"]]
    for path in cli.cache.rglob("*"):
        os.utime(path, None if path.name == "new" else (LONG_AGO, LONG_AGO))
    assert cli("cache") == f"800 B in {cli.cache}"
    with open(cli.cache / "copies-v1/running") as running:
        fcntl.flock(running, fcntl.LOCK_SH)
        assert cli("cache", "--prune", 30).endswith(f"\n200 B in {cli.cache}")
        assert [file.exists() for file in files] == [False] * len(old) + [True] * (len(kept) + 1)
        assert cli("cache", "--prune", 0) == f"removed 200 B\n0 B in {cli.cache}"


def test_cargo_is_not_trusted_with_old_times_or_its_own_output(cli):
    del cli.env["CARGO_TARGET_DIR"]
    export = """#[unsafe(no_mangle)]
    extern "C" fn __tvm_ffi_get(_: usize, _: usize, _: i32, result: &mut [i64; 2]) -> i32 {
        *result = [1, part::V + step(include!("v.in"))];
        0
    }
    /// The C library has a function of this name too.
    #[unsafe(no_mangle)]
    #[inline(never)]
    extern "C" fn step(v: i64) -> i64 { std::hint::black_box(v) }"""
    package = '[package]\nname = "{}"\nedition = "2024"\n'.format
    cli.write("p/Cargo.toml", package("p") + '[dependencies]\npart.path = "../part"\n[workspace]')
    cli.write("part/Cargo.toml", package("part"))
    cli.write("p/src/lib.rs", export)

    def backdated(name: str, text: str) -> None:
        os.utime(cli.write(name, text), (LONG_AGO, LONG_AGO))

    backdated("p/src/v.in", "1")
    backdated("part/src/lib.rs", "pub const V: i64 = 10;")
    backdated("other/lib.rs", "pub const V: i64 = 30;")
    library = Path(cli("build", "p"))
    written = library.stat().st_mtime_ns
    assert (value(cli, "p"), library.stat().st_mtime_ns) == (11, written)
    backdated("p/src/v.in", "2")
    assert value(cli, "p") == 12
    backdated("part/src/lib.rs", "pub const V: i64 = 20;")
    cli.write("p/src/v.in", "3")
    assert value(cli, "p") == 23
    shutil.rmtree(cli.folder / "part/src")
    (cli.folder / "other").rename(cli.folder / "part/src")
    assert value(cli, "p") == 33
    os.truncate(library, 1000)
    assert value(cli, "p") == 33
