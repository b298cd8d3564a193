"""`opdock check`, and `opdock bench` on an author's cases."""

import re
import shlex

import pytest
from safetensors.numpy import load_file, save_file

IMPORTS = "import numpy as np\n"


@pytest.fixture
def faulty(cli, repo):
    source = repo / "tests/fixtures/ops/faulty.c"
    return lambda op, *options, ok=False: cli("check", source, "--op", op, *options, ok=ok)


def test_the_examples_pass(cli, repo, nn, demo, kernels):
    reference = ["--reference", repo / "examples/nn/reference.py"]
    report = cli("check", nn, *reference).stdout
    assert report.count("ok   nn.") == 4 and "the reference" not in report
    assert "ok   small.clamp" in cli("check", repo / "examples/nn/clamp.c", *reference).stdout
    assert "ok   demo.double_rev" in cli("check", demo, "--op", "double_rev").stdout
    report = cli("check", kernels).stdout
    assert re.findall(r"^ok +\w+\.(\w+)", report, re.M) == ["nonzero", "stir", "take"], report


@pytest.mark.parametrize("op", ["sound", "random", "ragged"])
def test_a_sound_op_passes(faulty, op):
    assert re.fullmatch(rf"ok   faulty.{op}: \d+ calls\n", faulty(op, ok=True).stdout)


def test_a_kernel_that_takes_quadratic_time_is_not_taken_to_hang(faulty):
    assert "the largest calls were left out" in faulty("ranks", ok=True).stdout


FAULTS = {
    "crashes_when_empty": r"crash: .* SIGSEGV, in `crashes_when_empty`, .* x=float32\[0\]",
    "hangs": r"hang: it timed out .* x=float32\[17\]",
    "overruns": r"out-of-bounds write: it wrote past the end of `y`, .* x=float32\[1\]",
    "overruns_its_workspace": "out-of-bounds write: it wrote past the end of the workspace",
    "copies_one_too_many": "out-of-bounds write: it wrote past the end of `y`",
    "reads_past_the_end": "out-of-bounds read: it read past the end of `x`",
    "reads_before_the_start": "out-of-bounds read: it read before the start of `x`",
    "ignores_strides": "out-of-bounds write: it wrote between the elements of `y`.* with gaps",
    "infinite_gradient": r"wrong gradient: `grad_x\[0\]` is inf",
    "bad_gradient": r"wrong gradient: `grad_x\[0\]`",
    "skips_the_tail": "output left unwritten: 1 of 1 elements of `y`",
    "accumulates": "output left unwritten: `y` depends on",
    "changes_its_input": "input changed: it wrote to `x`",
    "disagrees": r"kernels disagree: `y\[17\]` .* x=float32\[18\]",
    "all_ones": "invalid bool: `y`",
    "wavers": "not repeatable: `y` differs",
    "rare_kernel": "output left unwritten: .* in `cpu when N == 1000`",
    "ragged_but_for_pairs": r"crash: .* x=float32\[2\] .*, starts=int32\[2\] \(0, 2\)",
    "unbounded_index": "out-of-bounds read: .* `x`",
    "last_index": "out-of-bounds read: it read past the end of `x`",
    "most_negative": "crash: .* SIGFPE",
    "other_mode": 'output left unwritten: .* mode="b"',
    "at_its_limit": r"crash: .* x=float32\[777\]",
}


@pytest.mark.parametrize("op", FAULTS)
def test_each_fault_is_found_shrunk_and_repeated_by_its_command(cli, faulty, op):
    timeout = ["--timeout", "1"] if op == "hangs" else []
    done = faulty(op, "--save", "it's saved", *timeout)
    verdict, fault, repeat, *_ = (line.strip() for line in done.stdout.splitlines())
    assert (done.returncode, verdict.split(":")[0]) == (1, f"FAIL faulty.{op}")
    assert re.match(FAULTS[op], fault), fault
    again = cli(*shlex.split(repeat.removeprefix("repeat: opdock ")), ok=False).stdout
    assert re.search(FAULTS[op], again), again


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("refuses", "no made-up call succeeded in `cpu`"),
        ("only_on_a_gpu", "none of its kernels can run here"),
        ("dead_kernel", "no made-up call succeeded in `cpu when N < 0`"),
    ],
)
def test_what_was_not_exercised_does_not_pass(faulty, op, reason):
    assert f"not checked: {reason}" in faulty(op).stdout


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("print('noise'); return np.maximum(x, 0).astype('float64')", None),
        ("return np.maximum(x, 0) * 1.00001", None),
        ("return np.maximum(x, 0) * 1.001", "wrong result: `y[0]` is"),
        ("return np.sqrt(x) ** 2", "is 0.0, and the reference gives NaN"),
        ("return np.maximum(x, 0)[None]", "has shape [1], and the reference gives [1, 1]"),
        ("return np.float32(np.float16(x)).clip(0)", "wrong result"),
        ("return np.maximum(x, 0) if len(x) < 9 else typo", "reference failed: NameError"),
        ("raise NotImplementedError", "not checked: the reference took no call"),
    ],
)
def test_a_reference_decides(faulty, tmp_path, body, fault):
    (tmp_path / "reference.py").write_text(f"{IMPORTS}def relu(x): {body}")
    report = faulty("relu", "--reference", "reference.py", ok=not fault).stdout
    assert (fault or "ok   faulty.relu") in report and "noise" not in report


def test_rounding_is_no_fault_but_small_results_count(faulty, tmp_path):
    (tmp_path / "reference.py").write_text(
        "def thirds(x, seed): return (x / 3 * 1000).astype('int32')\n"
        "def shares(x): return x / len(x)"
    )
    (tmp_path / "cases.py").write_text(f"{IMPORTS}def thirds(): yield np.float32([1]), 2**64 - 1")
    faulty("thirds", "--reference", "reference.py", ok=True)
    faulty("thirds", "--reference", "reference.py", "--cases", "cases.py", ok=True)
    assert "wrong result" in faulty("shares", "--reference", "reference.py").stdout


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("--reference", "def rellu(x): pass", "the reference has nothing that is named as an op"),
        ("--reference", "def relu(x): pass", "its reference returned 0 values"),
        ("--reference", "def relu(x)", "cannot run file.py: SyntaxError"),
        ("--reference", "import absent", "ModuleNotFoundError at file.py:2"),
        ("--reference", "def relu(x): raise SystemExit", "Python has ended"),
        ("--cases", "def relu(): return []", "`relu` gives no cases"),
        ("--cases", "def relu(): return (np.ones(2),)", "it must yield its cases"),
        ("--cases", "def relu(): yield [np.ones(2)]", "case 1 of `relu`: faulty.relu: `x`"),
        ("--cases", "def relu(): yield {'xx': 1}", "the op has no input `xx`"),
    ],
)
def test_a_wrong_file_is_explained(faulty, tmp_path, option, text, message):
    (tmp_path / "file.py").write_text(IMPORTS + text)
    done = faulty("relu", option, "file.py")
    assert message in done.stderr and not done.stdout


def test_cases_stand_in_for_what_a_schema_cannot_say(cli, repo, faulty, tmp_path):
    assert "give it a range such as `in 0..N`" in faulty("unbounded_index").stdout
    body = "for n in 3, 40: yield np.ones(n, 'float32'), np.arange(n, dtype='int32')"
    (tmp_path / "cases.py").write_text(f"{IMPORTS}def unbounded_index():\n    {body}")
    faulty("unbounded_index", "--cases", "cases.py", ok=True)
    bench = ["bench", repo / "tests/fixtures/ops/faulty.c", "unbounded_index", "--time", "1"]
    timed = cli(*bench, "--cases", "cases.py", "--backend", "cpu", "--isolated").stdout
    assert re.findall(r"x: float32\[(\d+)\]", timed) == ["3", "40"]


def test_a_case_of_a_newer_format_is_refused(faulty, tmp_path):
    faulty("overruns", "--save", ".")
    tensors = load_file(tmp_path / "faulty.overruns.safetensors")
    save_file(tensors, tmp_path / "new.safetensors", {"opdock.format": "2"})
    assert "upgrade opdock" in faulty("overruns", "--cases", "new.safetensors").stderr
