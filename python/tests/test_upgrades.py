"""Upgrades and their metrics, from Python and from the command."""

import asyncio
import json
import os
import subprocess

import numpy
import pytest
from conftest import ROOT, command, versioned
from test_packs import pack

import opdock

X = numpy.zeros(1, "float32")
SHIFT = "shift(x: float32[N]) -> (y: float32[N])"


@pytest.fixture
def upgrade():
    def install(*flags, **options):
        return opdock.install(versioned('-DNAME="live"', *flags), replace=True, **options)

    yield install
    opdock.uninstall("live")


def test_names_and_adapters_follow_and_a_held_build_does_not(upgrade):
    import jax
    import torch

    import opdock.jax

    plugin = upgrade()
    in_torch, in_jax = opdock.torch.register(plugin), jax.jit(opdock.jax.register(plugin).shift)
    held = plugin.hold()

    def everywhere():
        results = opdock.ops.live.shift(X), in_torch.shift(torch.zeros(1)), in_jax(X)
        return [float(it[0]) for it in results]

    def fail(build):
        assert build.op("shift")(X) == in_torch.shift(torch.zeros(1)).item() == 9
        raise KeyError("no good")

    assert upgrade("-DADDS=2") == plugin
    # An adapter must not remember a build that it met only during that one's check.
    with pytest.raises(KeyError, match="no good"):
        upgrade("-DADDS=9", check=fail)
    with pytest.raises(AssertionError, match="failed its check: it returned false"):
        upgrade("-DADDS=9", check=lambda build: numpy.allclose(build.op("shift")(X), 2))
    with pytest.raises(TypeError, match="not `coroutine`"), pytest.warns(RuntimeWarning):
        upgrade("-DADDS=9", check=lambda _: asyncio.sleep(0, False))
    for answer in ([False], "it differs", numpy.zeros(2, bool), (it for it in [False])):
        with pytest.raises(TypeError, match=f"false or None, not `{type(answer).__name__}`"):
            upgrade("-DADDS=9", check=lambda _, answer=answer: answer)
    assert (everywhere(), held.op("shift")(X)[0]) == ([2, 2, 2], 1)
    opdock.install(held.path, replace=True, sha256=held.sha256)
    assert everywhere() == [1, 1, 1]


def test_the_numbers(python):
    script = """
        import contextlib, numpy, opdock, sys
        opdock.metrics.enable()
        plugin = opdock.install(sys.argv[1], isolated=True)
        opdock.install(sys.argv[2], replace=True)
        x = numpy.zeros(1, "float32")
        for name, *args in ("shift", x), ("shift", x[None]), ("crash",):
            with contextlib.suppress(ValueError, RuntimeError):
                plugin.op(name)(*args)
        total = opdock.metrics.total
        labels = {"op": "demo.shift", "version": "1.1.0"}
        print(*(total(f"opdock_op_{it}_total", **labels) for it in ("calls", "errors")))
        print(*(total(f"opdock_{it}_total") for it in ("installs", "upgrades", "worker_restarts")))
        print(0 < total("opdock_op_seconds_sum") < 60)
    """
    lines = python(script, versioned(), versioned('-DVERSION="1.1.0"')).splitlines()
    assert lines == ["2.0 1.0", "1.0 1.0 1.0", "True"]


def test_diff_says_what_an_upgrade_would(tmp_path):
    old = pack(versioned(), tmp_path / "old")
    wider = SHIFT.replace("[N])", "[N], by: int = 1)", 1)
    done = command("diff", old, versioned(f'-DSCHEMA="{wider}"'))
    assert (done.returncode, done.stdout.splitlines()[1].strip()) == (0, f"to: {wider}")
    for flag, reason in [
        (f'-DSCHEMA="{SHIFT.replace("x:", "z:")}"', "BREAKS shift: `x` is gone"),
        ('-DVERSION="2.0.0"', "BREAKS the versions 1.0.0 and 2.0.0"),
        ('-DNAME="other"', "BREAKS the plugin was called `demo`"),
    ]:
        done = command("diff", old, versioned(flag))
        assert (done.returncode, reason in done.stdout) == (1, True), done.stdout

    new = pack(versioned(), tmp_path / "new", "--cuda=12.8")
    assert "BREAKS the variant tvm-ffi01-cpu" in command("diff", old, new).stdout
    loud = opdock.build_source("__attribute__((constructor)) void f(void) { __builtin_trap(); }")
    assert "declares no ops" in command("diff", old, loud).stderr


def test_a_language_model_is_upgraded_and_rolled_back_while_it_generates(llm, tmp_path):
    subprocess.run(["strip", llm.path, "-o", tmp_path / "libllm.so"], check=True)
    old, new = pack(llm.path, tmp_path / "old"), pack(tmp_path / "libllm.so", tmp_path / "new")
    program = ["cargo", "run", "--quiet", "--release", "--locked", "--", "--plugin", old]
    program += ["--json", "--ignore-end", "--max-tokens=64", "Tell me a story."]
    options = {"cwd": ROOT / "examples/llm", "text": True, "stdout": subprocess.PIPE}
    plain = subprocess.run(program, stderr=subprocess.PIPE, check=False, **options)
    if plain.returncode and "fetching" in plain.stderr and not os.environ.get("CI"):
        pytest.skip("it needs SmolLM2 from Hugging Face")
    assert plain.returncode == 0, plain.stderr

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*program, "--upgrades"], **pipes, **options) as server:
        try:
            for turn in range(100_000):
                server.stdin.write(f"{[new, old][turn % 2]}\n")
                server.stdin.flush()
                if not (answer := server.stderr.readline()):
                    break
                assert answer.startswith("upgraded"), answer
        except BrokenPipeError:
            pass
        upgraded = json.loads(server.stdout.read())
    assert upgraded["ids"] == json.loads(plain.stdout)["ids"]
    builds = upgraded["builds"]
    assert len(set(builds)) == 2
    assert sum(one != other for one, other in zip(builds, builds[1:], strict=False)) >= 2
