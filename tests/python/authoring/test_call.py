"""`opdock call`: arguments, results and watching."""

import contextlib
import json
import os
import resource
import shlex
import shutil
import signal
import threading

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("-3", "-3"),
        ("-2.5e3", "-2500.0"),
        ("18446744073709551615", "18446744073709551615"),
        ("-1e-5", "-1e-5"),
        ("-Infinity", '"-Infinity"'),
        (str(-(7**90)), str(-(7**90))),
        (f"[[{2**63}, NaN], {2**128}]", f'[[{2**63},"NaN"],{2**128}]'),
        ("1.2.3", '"1.2.3"'),
        ('"a" or "b"', r'"\"a\" or \"b\""'),
        ("null", "null"),
        ("NaN", '"NaN"'),
        ("naïve words", '"naïve words"'),
        ("", '""'),
        ("007", '"007"'),
        ('"@x.npy"', '"@x.npy"'),
        ('{"k": [1, true, "a\\n"]}', '{"k":[1,true,"a\\n"]}'),
    ],
)
def test_an_argument_is_json_or_a_string(cli, showcase, text, printed):
    assert cli("call", showcase, "echo", text) == printed


@pytest.mark.parametrize(
    "text", ["[1, 2,]", "{'k': 1}", "[a-z]+", "[007, NaN]", '{"k":1,"k":2}', "1e999", "[1e-999]"]
)
def test_json_that_would_change_is_refused(cli, showcase, text):
    (advised,) = shlex.split(cli.fails("call", showcase, "echo", text).split("give it as")[1])
    assert json.loads(cli("call", showcase, "echo", advised)) == text


def test_files_are_named_as_in_a_shell(cli, showcase):
    cli.env["HOME"] = str(cli.folder)
    np.save(cli.folder / "x.npy", np.float32([5]))
    cli("call", showcase, "copy", "@~/x.npy", "out:float32:1:~/y.npy")
    assert np.load(cli.folder / "y.npy").tolist() == [5]


def test_text_and_paths_need_not_be_utf8(cli):
    echo = "OPDOCK_EXPORT(echo) { *result = args[0]; return 0; }"
    cli.write("echo.c", f"#include <opdock.h>\n{echo}")
    word = os.fsdecode(b"caf\xe9")
    assert json.loads(cli("call", "echo.c", "echo", word)) == word
    assert "UTF-8" in cli.fails("call", "echo.c", "echo", f'["{word}"]')
    np.save(cli.folder / f"{word}.npy", np.float32([5]))
    cli("call", "echo.c", "echo", 0, f"@{word}.npy", f"out:int8:2:{word}.out")
    assert np.load(cli.folder / f"{word}.out").tolist() == [0, 0]


@pytest.mark.parametrize(
    "words",
    [["{}"], ["echo", "[{}"], ["echo", "@{}"], ["echo", "out:{}:1"], ["echo", "out:int8:{}"]]
    + [["echo", "out:int8:1:{}"], ["echo", "--{}"], ["echo", "--backend={}"]],
)
def test_a_refusal_quotes_little_of_a_long_argument(cli, showcase, words):
    process = cli.start("call", showcase, *(word.format("long" * 20_000) for word in words))
    error = process.communicate()[1]
    assert process.returncode > 0 and "longlong" in error and len(error) < 1500


def test_a_tensor_is_printed_without_room_for_its_text(cli, showcase):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    arguments = ["call", showcase, "echo", f"out:uint8:{600 << 20}"]
    with cli.start(*arguments, preexec_fn=limit) as process:
        assert process.stdout.read(7) == "[0,0,0,"
        process.stdout.close()
        assert process.wait() == 0
    process = cli.start(*arguments, arguments[-1], preexec_fn=limit)
    assert "MemoryError" in process.communicate()[1] and process.returncode == 1


def test_results_and_outputs_are_printed(cli, showcase):
    np.save(cli.folder / "x.npy", np.float32([[0.1, np.inf], [3, 4]]))
    assert cli("call", showcase, "copy", "@x.npy", "out:float32:2x2") == (
        '[[0.1,"Infinity"],[3.0,4.0]]'
    )
    assert cli("call", showcase, "range", 3) == "[0,1,2]"
    assert cli("call", showcase, "echo", "out:int8:2x0") == "[[],[]]\n[[],[]]"
    assert cli("call", showcase, "showcase.scale", 2, 4) == "8.0"


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("out:float32", "out:DTYPE:SHAPE"),
        ("out:float32:2x-1", "not a shape"),
        ("out:floot:2", "floot"),
        ("out:bfloat16:2:y.npy", "cannot hold bfloat16"),
        ("out:float128:2:y.npy", "cannot hold float128"),
        ("out:complex128:2:y.safetensors", "cannot hold complex128"),
        ("out:float4_e2m1fn:3:y.safetensors", "whole bytes"),
        ("out:float32:2:y.safetensors:__metadata__", "for itself"),
        ("out:float32:2:y.npz", ".npy and .safetensors"),
        ("out:float32:2:absent/y.npy", "there is no folder"),
        ("out:float32:2:.", "it is a folder"),
        ("out:float32:2:./first.npy", "two outputs"),
    ],
)
def test_a_bad_output_is_refused_and_nothing_is_saved(cli, showcase, output, reason):
    assert reason in cli.fails("call", showcase, "add_one", "out:float32:2:first.npy", output)
    assert not list(cli.folder.iterdir())


def test_a_failed_call_leaves_an_old_output_alone(cli, showcase):
    old = cli.write("y.npy", "old")
    error = cli.fails("call", showcase, "add_one", "out:int32:2", "out:float32:2:y.npy")
    assert "add_one" in error and "int32" in error
    assert (old.read_text(), list(cli.folder.iterdir())) == ("old", [old])
    assert "did you mean `add_one`" in cli.fails("call", showcase, "add_on")


def test_with_provides_symbols(cli):
    helper = cli("build", cli.write("helper.c", "int answer(void) { return 42; }"))
    user = cli("build", cli.write_constant("user.c", "answer()", "int answer(void);"))
    assert "missing symbol: answer" in cli.fails("call", user, "get")
    assert cli("call", user, "get", "--with", helper) == "42"


@contextlib.contextmanager
def watching(cli, *arguments):
    process = cli.start("call", *arguments, "--watch")
    # Ends a read of a line that never comes.
    limit = threading.Timer(120, process.kill)
    limit.start()
    try:
        yield process
    finally:
        limit.cancel()
        os.kill(process.pid, signal.SIGINT)
        process.communicate()


@pytest.mark.parametrize("watched", ["plugin.c", "plugin.so"])
def test_watch_calls_each_new_build_and_outlives_a_crash(cli, watched):
    def change(value):
        cli.write_constant("plugin.c", value, "#include <stdlib.h>")
        if watched == "plugin.so":
            shutil.copyfile(cli("build", "plugin.c"), cli.folder / watched)

    change(1)
    with watching(cli, watched, "get") as process:
        assert process.stdout.readline() == "1\n"
        assert "watching" in process.stderr.readline()
        change("(abort(), 0)")
        assert "SIGABRT" in process.stderr.readline()
        change(3)
        assert json.loads(process.stdout.readline()) == 3


def test_watch_follows_the_sources_of_a_folder(cli):
    weak = "__attribute__((weak)) int answer(void) { return 1; }"
    cli.write_constant("demo/plugin.c", "answer()", weak)
    with watching(cli, "demo", "get") as process:
        assert process.stdout.readline() == "1\n"
        added = cli.write("demo/answer.c", "int answer(void) { return 2; }")
        assert process.stdout.readline() == "2\n"
        added.unlink()
        assert process.stdout.readline() == "1\n"


KERNELS = r"""#include <opdock.h>
OPDOCK_MANIFEST("format = 1\n name = 'demo'\n version = '1.0.0'\n"
  "[[op]]\n schema = 'scale(x: float32[N], k: float = 2) -> (y: float32[N])'\n"
  "kernels = { cpu = [{ function = 'one', when = 'N == 1' }, 'scale'] }\n"
  "args = ['y', 'x', 'k', 'N']\n"
  "[[op]]\n schema = 'at(x: float32[N], i: int) -> () where i >= 0, i < N'\n"
  "kernels = { cpu = 'at' }\n"
  "[[op]]\n schema = 'cell(x: float32[R, C], i: int) -> () where i >= 0, i < R * C'\n"
  "kernels = { cpu = 'at' }\n"
  "[[op]]\n schema = 'first(x: float32[N]) -> (y: float32[M <= N]) where N > 0'\n"
  "kernels = { cpu = 'first' }\n"
  "[[op]]\n schema = 'fill(mut x: float32[1], k: int = 1) -> ()'\n"
  "kernels = { cpu = 'fill' }\n setup = 'setup'\n args = ['state', 'x']\n");
#define F(at) ((float*)opdock_data(opdock_tensor(&args[at])))
OPDOCK_EXPORT(scale) {
  for (int64_t i = 0; i < args[3].v_int64; i++) F(0)[i] = F(1)[i] * args[2].v_float64;
  return 0;
}
OPDOCK_EXPORT(one) { F(0)[0] = -1; return 0; }
OPDOCK_EXPORT(at) { *result = opdock_int(F(0)[args[1].v_int64]); return 0; }
OPDOCK_EXPORT(first) { F(1)[0] = F(0)[0]; *result = opdock_int(1); return 0; }
OPDOCK_EXPORT(setup) { static int runs; *result = opdock_int(++runs * args[0].v_int64); return 0; }
OPDOCK_EXPORT(fill) { F(1)[0] = args[0].v_int64; return 0; }
OPDOCK_EXPORT(count) { *result = opdock_int(num_args); return 0; }
"""


@pytest.mark.parametrize("options", [[], ["--isolated"]])
def test_an_ops_kernel_gets_only_what_its_schema_allows(cli, options):
    cli.write("demo.c", KERNELS)
    np.save(cli.folder / "one.npy", np.float32([4]))
    np.save(cli.folder / "x.npy", np.float32([1, 2]))
    np.save(cli.folder / "columns.npy", np.asfortranarray(np.float32([[1, 2], [3, 4]])))
    call = ["call", *options, "demo.c"]

    assert cli(*call, "scale", "out:float32:2", "@x.npy", 3) == "[3.0,6.0]"
    # The op would choose `one` here.
    assert cli(*call, "scale", "out:float32:1", "@one.npy", 3) == "[12.0]"
    assert cli(*call, "at", "@x.npy", 1) == cli(*call, "at", "@columns.npy", 1) == "2"
    assert cli(*call, "first", "@x.npy", "out:float32:2") == "1\n[1.0,0.0]"
    assert cli(*call, "fill", "@one.npy") == "[1.0]"
    assert cli(*call, "fill", "@one.npy", 7) == "[7.0]"
    assert cli(*call, "count", 1, "two") == "2"
    for arguments, problem in [
        (["scale", "out:float32:2", "@x.npy"], "takes (y, x, k), but got 2"),
        (["scale", "out:float64:2", "@x.npy", 3], "float64"),
        (["scale", "out:float32:1", "@x.npy", 3], "N = 2"),
        (["scale", "null", "@x.npy", 3], "`y` is missing"),
        (["one", "out:float32:2", "@x.npy", 3], "N == 1"),
        (["at", "@x.npy", 1.0], "`i`"),
        (["at", "@x.npy", 2], "i < N"),
    ]:
        assert problem in cli.fails(*call, *arguments)


def test_watch_follows_a_manifest_and_its_library(cli):
    def build(factor):
        body = f"*result = opdock_int({factor} * args[0].v_float64); return 0;"
        cli.write("times.c", f"#include <opdock.h>\nOPDOCK_EXPORT(times) {{ {body} }}")
        cli("build", "times.c", "-o", "times.so")

    start = "format = 1\nname = 'demo'\nversion = '1.0.0'\nlibrary = 'times.so'\n[[op]]\n"
    kernels = "kernels.cpu = { library = 'times.so', function = 'times' }"
    cli.write("demo.toml", f"{start}schema = 'times(k: float) -> ()'\n{kernels}")
    build(2)
    with watching(cli, "demo.toml", "times", 3) as process:
        assert process.stdout.readline() == "6\n"
        build(5)
        assert process.stdout.readline() == "15\n"
