"""The TVM compiler on our library."""

import json
import subprocess

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

RUN_KERNEL = """
import numpy, sys, tvm
x = numpy.arange(128 * 128, dtype="float32").reshape(128, 128) % 7
y = numpy.zeros_like(x)
a, b = tvm.runtime.tensor(x), tvm.runtime.tensor(y)
tvm.runtime.load_module(sys.argv[1])["matmul_par"](a, a, b)
numpy.testing.assert_array_equal(b.numpy(), x @ x)
"""

WRITE_PROGRAM = """
import make_kernels, sys, tvm, tvm_ffi
open(sys.argv[1], "w").write(tvm.ir.save_json(make_kernels.cpu_kernels()))
"""

READ_PROGRAM = """
import make_kernels, sys, tvm, tvm_ffi
stored = tvm.ir.load_json(open(sys.argv[1]).read())
tvm.ir.assert_structural_equal(stored, make_kernels.cpu_kernels())
print(tvm_ffi.structural_hash(stored), stored.script())
"""


def test_kernels_compile_to_the_same_code(ours, repo, test_env, tmp_path):
    ours(repo / "tests/fixtures/make_kernels.py", tmp_path)
    for name in ["cpu.so", "opencl.so", "cuda.so"]:
        assert (tmp_path / name).read_bytes() == (test_env / "libs" / name).read_bytes(), name
    ours("-c", RUN_KERNEL, tmp_path / "cpu.so")


def test_a_stored_program_is_the_same_to_both(stock, ours, repo, tmp_path):
    # Only ours writes it: the reference crashes on this program.
    graph, fixtures = tmp_path / "program.json", repo / "tests/fixtures"
    ours("-B", "-c", WRITE_PROGRAM, graph, cwd=fixtures)
    expected = stock("-B", "-c", READ_PROGRAM, graph, cwd=fixtures)
    assert "def matmul_par" in expected
    assert ours("-B", "-c", READ_PROGRAM, graph, cwd=fixtures) == expected


@pytest.mark.parametrize("compiler_runs_on", ["stock", "ours"])
def test_minilm_matches_onnx_runtime(request, compiler_runs_on, cargo_build, repo, tmp_path):
    request.getfixturevalue(compiler_runs_on)(repo / "examples/minilm/compile.py", tmp_path)
    example = cargo_build("-p", "minilm-example", "--example", "minilm")
    command = [example, tmp_path, "Native kernels without Python at run time."]
    embedding = subprocess.check_output(command, env={})

    vocabulary = (tmp_path / "vocab.txt").read_text(encoding="utf-8").split("\n")
    tokens = "[CLS] native kernel ##s without python at run time . [SEP]"
    ids = np.array([[vocabulary.index(token) for token in tokens.split()]])
    session = onnxruntime.InferenceSession(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    )
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    expected = session.run(None, inputs)[0][0].mean(0)
    np.testing.assert_allclose(json.loads(embedding), expected, rtol=0, atol=1e-4)
