"""`opdock call`: arguments, results, `.npy` files and watching."""

import json
import os
import shlex
import shutil
import signal
import threading

import numpy as np
import pytest

DTYPES = ["bool", "float16", "float32", "float64", "complex64", "complex128"] + [
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
]


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("-3", "-3"),
        ("-2.5e3", "-2500.0"),
        ("18446744073709551615", "18446744073709551615"),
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


@pytest.mark.parametrize("text", ["[1, 2,]", "{'k': 1}", "[a-z]+"])
def test_broken_json_is_not_taken_for_a_string(cli, showcase, text):
    (advised,) = shlex.split(cli.fails("call", showcase, "echo", text).split("give it as")[1])
    assert json.loads(cli("call", showcase, "echo", advised)) == text


def test_files_are_named_as_in_a_shell(cli, showcase):
    cli.env["HOME"] = str(cli.folder)
    np.save(cli.folder / "x.npy", np.float32([5]))
    cli("call", showcase, "copy", "@~/x.npy", "out:float32:1:~/y.npy")
    assert np.load(cli.folder / "y.npy").tolist() == [5]
    assert "is .npy" in cli.fails("call", showcase, "echo", "out:float32:1:y.safetensors")


def test_results_and_outputs_are_printed(cli, showcase):
    np.save(cli.folder / "x.npy", np.float32([[0.1, np.inf], [3, 4]]))
    assert cli("call", showcase, "copy", "@x.npy", "out:float32:2x2") == (
        '[[0.1,"Infinity"],[3.0,4.0]]'
    )
    assert cli("call", showcase, "range", 3) == "[0,1,2]"
    assert cli("call", showcase, "echo", "out:int8:2x0") == "[[],[]]\n[[],[]]"
    assert cli("call", showcase, "showcase.scale", 2, 4) == "8.0"


def test_a_tensor_comes_from_safetensors(cli, showcase):
    tensors = {
        name: {"dtype": "U8", "shape": [2], "data_offsets": [2 * at, 2 * at + 2]}
        for at, name in enumerate("ab")
    }
    header = json.dumps(tensors).encode()
    contents = len(header).to_bytes(8, "little") + header + bytes([1, 2, 3, 4])
    (cli.folder / "m.safetensors").write_bytes(contents)
    assert cli("call", showcase, "echo", "@m.safetensors:b") == "[3,4]"
    assert "m.safetensors:KEY" in cli.fails("call", showcase, "echo", "@m.safetensors")


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_numeric_npy_arrives_and_is_saved_unchanged(cli, showcase, dtype):
    values = np.arange(24).reshape(2, 3, 4) * (1 + 2j if "complex" in dtype else 1)
    plain = values.astype(dtype)
    swapped = plain.astype(plain.dtype.newbyteorder(">"))
    arrays = [plain, swapped, np.asfortranarray(swapped), plain[:, :0], plain[1, 1, 1, ...]]
    for array, version in zip(arrays, [(1, 0), (2, 0), (3, 0), None, None], strict=True):
        with open(cli.folder / "x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        output = f"out:{dtype}:{'x'.join(map(str, array.shape))}:y.npy"
        assert cli("call", showcase, "copy_any", "@x.npy", output) == "null"
        saved = np.load(cli.folder / "y.npy")
        np.testing.assert_array_equal(saved, array.astype(dtype), strict=True)


def test_a_bad_npy_is_explained(cli, showcase):
    def error(name):
        return cli.fails("call", showcase, "echo", f"@{name}")

    np.save(cli.folder / "x.npy", np.zeros(100))
    whole = (cli.folder / "x.npy").read_bytes()
    for content, reason in [
        (whole[:-1], "800 bytes, but it has 799"),
        (whole[:20], "header is damaged or truncated"),
        (b"", "it is empty"),
        (b"1,2,3\n", "not a .npy file"),
    ]:
        (cli.folder / "bad.npy").write_bytes(content)
        assert reason in error("bad.npy")
    np.savez(cli.folder / "many.npz", np.zeros(1))
    assert "zip archive" in error("many.npz")
    np.save(cli.folder / "words.npy", np.array(["a"]))
    assert "'<U1'" in error("words.npy")
    assert "cannot read absent.npy" in error("absent.npy")


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("out:float32", "out:DTYPE:SHAPE"),
        ("out:float32:2x-1", "not a shape"),
        ("out:floot:2", "floot"),
        ("out:bfloat16:2:y.npy", "cannot hold bfloat16"),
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


@pytest.mark.parametrize("watched", ["plugin.c", "plugin.so"])
def test_watch_calls_each_new_build_and_outlives_a_crash(cli, watched):
    def change(value):
        cli.write_constant("plugin.c", value, "#include <stdlib.h>")
        if watched == "plugin.so":
            shutil.copyfile(cli("build", "plugin.c"), cli.folder / watched)

    change(1)
    process = cli.start("call", watched, "get", "--watch")
    # Ends the reads below if a line never comes.
    limit = threading.Timer(120, process.kill)
    limit.start()
    try:
        assert process.stdout.readline() == "1\n"
        assert "watching" in process.stderr.readline()
        change("(abort(), 0)")
        assert "SIGABRT" in process.stderr.readline()
        change(3)
        assert json.loads(process.stdout.readline()) == 3
    finally:
        limit.cancel()
        os.kill(process.pid, signal.SIGINT)
        process.communicate()
