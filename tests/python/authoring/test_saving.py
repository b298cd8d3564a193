"""The command overwrites no input, and saves all of its outputs or none."""

import json
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from command_ops import plugin
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def refuses(cli):
    """Checks that a command fails for a reason, and changes no file."""

    def check(reason, *arguments):
        before = contents(cli.folder)
        assert reason in cli.fails(*arguments)
        assert contents(cli.folder) == before

    return check


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_no_source_header_or_library_is_overwritten(cli, refuses, link):
    cli.write("value.h", "")
    cli.write_constant("main.c", 1, '#include "value.h"')
    cli("build", "main.c", "-o", "main.so")
    for victim, command in [
        ("value.h", "build main.c -o {}"),
        ("value.h", "bindgen main.c -o {}"),
        ("value.h", "call main.c get out:int8:1:{}"),
        ("main.c", "call main.c get out:int8:1:{}"),
        ("main.so", "call main.so get out:int8:1:{}"),
        ("main.so", "call main.c get out:int8:1:{} --with main.so"),
    ]:
        name = f"../{cli.folder.name}/{victim}"
        if link:
            (cli.folder / (name := "alias.npy")).unlink(missing_ok=True)
            link(cli.folder / victim, cli.folder / name)
        refuses("would overwrite the input", *command.format(name).split())


def test_a_tensor_replaces_no_other_kind_of_file(cli, showcase, refuses):
    for name, reason in [("vocabulary.txt", "not a .npy"), ("part.safetensors", "not a whole")]:
        cli.write(name, "precious")
        refuses(reason, "call", showcase, "echo", f"out:int8:1:{name}")


def test_an_archive_an_index_and_its_shards_are_not_overwritten(cli, showcase, refuses):
    np.savez(cli.folder / "z.npz", np.int8([1]))
    for name in "ab":
        save_file({name: np.int8([1])}, cli.folder / f"{name}.safetensors")
    cli.write("m.json", json.dumps({"weight_map": {it: f"{it}.safetensors" for it in "ab"}}))
    for source, victim in [
        ("z.npz", "z.npz"),
        ("m.json:a", "m.json"),
        ("m.json:a", "b.safetensors"),
    ]:
        arguments = ["copy_any", f"@{source}", f"out:int8:1:{victim}"]
        refuses("would overwrite the input", "call", showcase, *arguments)


def test_run_replaces_only_an_input_that_the_op_writes(cli, refuses):
    np.save(cli.folder / "y.npy", np.float32([1]))
    save_file({"y": np.float32([1])}, cli.folder / "m.safetensors")
    (cli.folder / "alias.npy").symlink_to("y.npy")
    cases = [("y.npy", "."), ("alias.npy", "."), ("m.safetensors", "./m.safetensors")]
    ops = plugin(cli, "copy", "f(x: T[N]) -> (y: T[N])")
    for source, out in cases:
        refuses("would overwrite the input `x`", "run", ops, "f", f"x=@{source}", "--out", out)
    ops = plugin(cli, "increment", "f(mut y: float32[1]) -> ()")
    for source, out in cases:
        cli("run", ops, "f", f"y=@{source}", "--out", out)
    assert np.load(cli.folder / "y.npy") == [3]
    assert load_file(cli.folder / "m.safetensors") == {"y": [2]}


def test_a_refused_run_leaves_no_new_folder(cli):
    ops = plugin(cli, "nothing", "f() -> (y: bfloat16[1])")
    assert "save it as FILE.safetensors" in cli.fails("run", ops, "f", "--out", "new/folder")
    assert not (cli.folder / "new").exists()


def test_saving_into_safetensors_keeps_the_rest(cli, showcase, refuses):
    path = cli.folder / "m.safetensors"
    save_file({"a": np.float32([1]), "b": np.int8([7])}, path, {"format": "pt"})
    path.chmod(0o640)
    refuses("it has 2 tensors", "call", showcase, "echo", "out:int8:1:m.safetensors")
    refuses("two outputs", "call", showcase, "echo", *["out:int8:1:m.safetensors:c"] * 2)
    cli("call", showcase, "add_one", "@m.safetensors:a", "out:float32:1:m.safetensors:a")
    together = [cli.start("call", showcase, "echo", f"out:int16:1:{path}:{n}") for n in range(6)]
    assert [process.communicate()[1] for process in together] == [""] * 6
    assert load_file(path) == {"a": [2], "b": [7]} | {str(n): [0] for n in range(6)}
    with safe_open(path, "numpy") as file:
        assert (file.metadata(), path.stat().st_mode & 0o777) == ({"format": "pt"}, 0o640)


def test_a_tensor_that_is_named_is_replaced_through_its_link(cli, showcase):
    for name in ("x.npy", "x.safetensors"):
        (cli.folder / name).symlink_to(f"{name}.blob")
        cli("call", showcase, "echo", f"out:float32:1:{name}")
        cli("call", showcase, "add_one", f"@{name}", f"out:float32:1:{name}")
    assert np.load(cli.folder / "x.npy.blob") == [1]
    assert load_file(cli.folder / "x.safetensors.blob") == {"x": [1]}


@pytest.fixture
def saving(cli, repo):
    """Starts an op whose results replace two files in `out` and add one, under some trouble."""
    ops = plugin(cli, "nothing", "f() -> (first: int8[1], new: int8[1], last: int8[1000000])")
    cli.write("out/first.npy", "old")
    cli.write("out/last.npy", "old")

    def start(trouble=None, **options):
        if trouble:
            source, shim = repo / "tests/fixtures/bad_disk.c", cli.folder / "bad_disk.so"
            subprocess.run(["cc", "-shared", "-fPIC", source, "-o", shim], check=True)
            cli.env |= {"LD_PRELOAD": str(shim), "TROUBLE": trouble}
        return cli.start("run", ops, "f", "--out", "out", start_new_session=True, **options)

    return start


@pytest.mark.parametrize("trouble", [None, "no nameless files"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_save_changes_nothing(cli, saving, number, trouble):
    # A pipe is written after the files, and holds the command there.
    pipe = cli.folder / "out/last.npy"
    pipe.unlink()
    os.mkfifo(pipe)
    process = saving(trouble)
    with open(pipe, "rb"):
        assert len(contents(pipe.parent)) == (3 if trouble else 1)
        os.killpg(process.pid, number)
        process.communicate()
    assert (process.returncode, contents(pipe.parent)) == (-number, {"first.npy": b"old"})


def test_a_kill_between_renames_does_not_stop_them(cli, saving):
    process = saving("a kill between renames")
    process.communicate()
    sizes = {path.name: np.load(path).size for path in (cli.folder / "out").iterdir()}
    assert process.returncode == -signal.SIGKILL
    assert sizes == {"first.npy": 1, "new.npy": 1, "last.npy": 1000000}


@pytest.mark.parametrize("trouble", [None, "no nameless files", "a failed rename"])
def test_a_save_without_room_changes_nothing(cli, saving, trouble):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    process = saving(trouble, preexec_fn=None if trouble == "a failed rename" else little_room)
    assert "cannot save out/last.npy" in process.communicate()[1] and process.returncode == 1
    assert contents(cli.folder / "out") == {"first.npy": b"old", "last.npy": b"old"}


@pytest.mark.parametrize("name", ["y.npy", "results.npz"])
def test_a_files_name_is_not_taken_for_a_folder(cli, repo, name):
    np.save(cli.folder / "x.npy", np.zeros(2, "float32"))
    command = ["run", repo / "examples/nn/clamp.c", "clamp", "x=@x.npy", "--out"]
    assert "end it with /" in cli.fails(*command, name)
    cli(*command, f"{name}/")
    assert np.load(cli.folder / name / "y.npy").tolist() == [0, 0]
