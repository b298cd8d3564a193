"""`opdock run` and `inspect` on ops."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file


def test_a_manifest_makes_ops_of_an_unmodified_library(cli, demo, tmp_path):
    rng = np.random.default_rng(0)
    a, x, w = (rng.normal(size=s).astype("float32") for s in [37, (128, 128), (128, 128)])
    for name, array in {"a": a, "x": x, "w": np.asfortranarray(w)}.items():
        np.save(tmp_path / name, array)

    cli("run", demo, "demo.add_one", "x=@a.npy", "--out", "new/folder")
    np.testing.assert_array_equal(np.load(tmp_path / "new/folder/y.npy"), a + 1)
    cli("run", demo, "double_rev", "a=@a.npy", "--out", ".")
    np.testing.assert_array_equal(np.load(tmp_path / "r.npy"), 2 * a[::-1])
    cli("run", demo, "matmul", "w=@w.npy", "x=@x.npy", "--out", ".")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), x @ w, atol=1e-4)


def test_a_manifest_may_have_a_bom_and_crlf(cli, demo, tmp_path):
    text = (tmp_path / "demo.toml").read_bytes()
    (tmp_path / "demo.toml").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    np.save(tmp_path / "x", np.float32([1, 2]))
    assert json.loads(cli("run", demo, "add_one", "x=@x.npy").stdout) == {"y": [2, 3]}


def test_run_reads_safetensors_and_parameters(cli, nn, tmp_path):
    a, b = np.float32([[1, 2], [3, 4]]), np.float32([[1], [10]])
    save_file({"a": a, "layer.0:w": b}, tmp_path / "m.safetensors")
    inputs = ["a=@m.safetensors", "b=@m.safetensors:layer.0:w"]
    assert json.loads(cli("run", nn, "matmul", *inputs, "scale=2").stdout) == {"c": [[42], [86]]}

    error = cli("run", nn, "matmul", inputs[0], "b=@m.safetensors", ok=False).stderr
    assert "no tensor `b`" in error and "`layer.0:w`" in error


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["rms_nrom"], "did you mean `rms_norm`"),
        (["rms_norm", "x=@x.npy"], "`weight` is missing"),
        (["rms_norm", "x=@x.npy", "wieght=@w.npy"], "did you mean `weight`"),
        (["rms_norm", "x=x.npy"], "as in x=@x.npy"),
        (["rms_norm", "x=@x.npy", "weight=@x.npy", "eps=small"], "`eps`: expected float, got str"),
        (
            ["rms_norm", "x=@x.npy", "weight=@w.npy"],
            "nn.rms_norm: `weight` has shape [512], but `x` makes D = 768\n"
            "  rms_norm(x: T[..., D], weight: T[D], eps: float = 1e-6) -> (y: T[..., D])",
        ),
    ],
)
def test_run_explains_a_wrong_call_and_writes_nothing(cli, nn, tmp_path, args, message):
    np.save(tmp_path / "x", np.ones(768, "float32"))
    np.save(tmp_path / "w", np.ones(512, "float32"))
    assert message in cli("run", nn, *args, "--out", "results", ok=False).stderr
    assert not (tmp_path / "results").exists()


def test_inspect_shows_ops_without_running_code(cli, repo, demo, nn, tmp_path):
    ops = json.loads(cli("inspect", nn, "--json").stdout)["ops"]
    assert {op["name"]: op["backward"] for op in ops} == {
        "nn.matmul": None,
        "nn.rms_norm": "rms_norm_backward",
        "nn.rms_norm_backward": None,
        "nn.softmax": None,
    }
    assert "demo.add_one(x: float32[N]) -> (y: float32[N])" in cli("inspect", demo).stdout

    source = tmp_path / "trap.c"
    trap = "__attribute__((constructor)) static void trap(void) { __builtin_trap(); }"
    source.write_text((repo / "examples/nn/clamp.c").read_text() + trap)
    assert "small.clamp(" in cli("inspect", cli("build", source).stdout.strip()).stdout
    assert "crash" in cli("check", source, ok=False).stdout


@pytest.mark.parametrize(
    "call",
    [
        ["run", "die", "x=@x.npy", "total=@x.npy", "how=HOW"],
        ["call", "die_kernel", "@x.npy", "out:float32:2", "HOW", "out:float32:2"],
    ],
)
def test_an_isolated_call_outlives_its_kernel(cli, repo, tmp_path, call):
    np.save(tmp_path / "x", np.float32([1, 2]))

    def run(how, *options, ok=False):
        command, *words = (word.replace("HOW", how) for word in call)
        source = repo / "tests/fixtures/ops/deadly.c"
        return cli(command, source, *words, "--isolated", *options, ok=ok)

    assert re.search(r"\[[12]\.0,[24]\.0\]", run("well", ok=True).stdout)
    crashed = run("segv")
    assert (crashed.returncode, crashed.stdout) == (1, "")
    assert "crashed in its worker with SIGSEGV, in `die_kernel`" in crashed.stderr
    assert "timed out in its worker after 0.2 s" in run("hang", "--timeout", "0.2").stderr


def test_run_saves_an_output_at_the_size_that_the_data_decides(cli, kernels, tmp_path):
    np.save(tmp_path / "x", np.float32([0, 3, 0, 4]))
    assert json.loads(cli("run", kernels, "nonzero", "x=@x.npy").stdout) == {"at": [1, 3]}
    cli("run", kernels, "nonzero", "x=@x.npy", "--out", "out")
    assert np.load(tmp_path / "out/at.npy").tolist() == [1, 3]
    cli("run", kernels, "nonzero", "x=@x.npy", "--out", "at.safetensors")
    assert load_file(tmp_path / "at.safetensors")["at"].tolist() == [1, 3]


def test_run_gives_each_written_tensor_of_a_variadic_input(cli, kernels, tmp_path):
    np.save(tmp_path / "x", np.uint64([0, 1]))
    done = cli("run", kernels, "stir", "xs=@x.npy", "xs=@x.npy", f"seed={2**64 - 2}")
    assert json.loads(done.stdout) == dict.fromkeys(["xs.0", "xs.1"], [2**64 - 2, 2**64 - 1])


def test_run_refuses_an_index_outside_its_range(cli, kernels, tmp_path):
    np.save(tmp_path / "table", np.zeros((2, 2), "float32"))
    np.save(tmp_path / "ids", np.int32([1, 2]))
    error = cli("run", kernels, "take", "table=@table.npy", "ids=@ids.npy", ok=False).stderr
    assert "`ids[1]` is 2, but must be in 0..V" in error


def test_inspect_shows_conditions_and_effects(cli, kernels):
    ops = json.loads(cli("inspect", kernels, "--json").stdout)["ops"]
    ops = {op["name"].split(".")[1]: op for op in ops}
    assert [name for name, op in ops.items() if not op["pure"]] == ["stir"]
    assert [kernel["when"] for kernel in ops["nonzero"]["kernels"]] == ["N == 1", None]
