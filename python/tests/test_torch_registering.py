"""Operators' names, and operators across reloads."""

import pytest
import torch

import opdock
import opdock.torch

pytestmark = pytest.mark.usefixtures("fresh_torch")

ADD = "add(x: float32[1]) -> (y: float32[1])"
ZERO = torch.zeros(1)


def adding(number):
    return f"F(num_args - 1)[0] = F(0)[0] + {number}"


def test_what_is_not_a_plugin_is_refused(nn):
    with pytest.raises(TypeError, match="expected a Plugin.*got Module"):
        opdock.torch.register(nn.module)


@pytest.mark.parametrize(
    "namespace", ["a::b", "é", "class", "aten", "_", "__path__", "load_library", "higher_order"]
)
def test_a_namespace_that_cannot_be_is_refused(nn, namespace):
    with pytest.raises(ValueError, match="pass another `namespace`"):
        opdock.torch.register(nn, namespace=namespace)


def test_a_clash_is_refused_before_anything_is_defined(rebuilt):
    first = rebuilt("two-names", [ADD], adding(1))
    second = rebuilt("two_names", [ADD.replace("add", "another"), ADD], adding(2))
    ops = opdock.torch.register(first)
    with pytest.raises(ValueError, match="is two-names.add already"):
        opdock.torch.register(second)
    assert ops.add(ZERO) == 1 and not hasattr(ops, "another")

    theirs = torch.library.Library("taken", "FRAGMENT")
    theirs.define("add(Tensor x) -> Tensor")
    with pytest.raises(ValueError, match="another library has defined `torch.ops.taken.add`"):
        opdock.torch.register(second, namespace="taken")
    assert not hasattr(torch.ops.taken, "another")
    theirs._destroy()

    first.uninstall()
    assert opdock.torch.register(second).add(ZERO) == 2


def test_awkward_names_work_or_are_left_out(rebuilt):
    schemas = [
        "lambda(self: float32[1], global: bool = true, v: list[str] = []) -> (y: float32[1])",
        "name(x: float32[1]) -> (y: float32[1])",
        "twice(x: float32[1], from: int, from_: int) -> (y: float32[1])",
        "bump_(mut x: float32[1]) -> ()",
    ]
    with pytest.warns(UserWarning, match="import.(name|twice) is left out") as warnings:
        ops = opdock.torch.register(rebuilt("import", schemas, adding(1)))
    assert len(warnings) == 2 and ops is torch.ops.import_ and not hasattr(ops, "twice")

    def function(x):
        y = ops.lambda_(x, global_=False)
        ops.bump_(y)
        return y

    assert function(ZERO) == torch.compile(function, backend="aot_eager", fullgraph=True)(ZERO) == 2


def test_operators_follow_reloads(rebuilt):
    plugin = rebuilt("followed", [ADD], adding(1))
    held = opdock.torch.register(plugin).add.default
    compiled = torch.compile(lambda x: held(x), backend="aot_eager", fullgraph=True)
    assert held(ZERO) == compiled(ZERO) == 1
    rebuilt("followed", [ADD], adding(7))
    assert held(ZERO) == compiled(ZERO) == 7
    assert opdock.torch.register(plugin).add.default is held
    plugin.uninstall()
    with pytest.raises(LookupError, match="there is no op `followed.add`"):
        held(ZERO)


def test_a_reload_between_the_passes_is_an_error(nn_path):
    plugin = opdock.install(nn_path, name="again")
    rms_norm = opdock.torch.register(plugin).rms_norm
    x, weight = torch.full((1, 2), 5.0), torch.ones(2, requires_grad=True)
    earlier = rms_norm(x, weight, 0.0)
    plugin.reload()
    with pytest.raises(RuntimeError, match="reloaded since the forward pass"):
        earlier.sum().backward()
    rms_norm(x, weight, 0.0).sum().backward()
    assert weight.grad.tolist() == [1, 1]
    plugin.uninstall()


def test_a_changed_schema_is_refused_until_it_is_registered(rebuilt):
    ops = opdock.torch.register(rebuilt("changed", [ADD], adding(1)))
    held, x = ops.add.default, torch.zeros(1)
    compiled = torch.compile(lambda x: ops.add(x) + x, backend="aot_eager", fullgraph=True)
    assert compiled(x) == 1
    written = "add(mut x: float32[1], k: int = 2) -> (y: float32[1])"
    plugin = rebuilt("changed", [written], "F(2)[0] = F(0)[0] += args[1].v_int64")
    for stale in held, compiled:
        with pytest.raises(RuntimeError, match="call `opdock.torch.register` again"):
            stale(x)
    opdock.torch.register(plugin)
    assert (compiled(x), held(x), ops.add(x, k=1), x) == (4, 4, 5, 5)


def test_a_trace_is_not_run_with_an_infer_function_that_now_disagrees(rebuilt):
    def build(dtype):
        opdock.register("test.describe", replace=True)(lambda x: [(x[0], dtype, "cpu")])
        body = """if (num_args == 1) {
            TVMFFIByteArray name = {"test.describe", 13};
            TVMFFIObjectHandle describe;
            TVMFFIFunctionGetGlobal(&name, &describe);
            return TVMFFIFunctionCall(describe, (TVMFFIAny*)args, 1, result);
        }"""
        return rebuilt("inferred", ["f(x: Tensor) -> (y: Tensor)"], body, "infer = 'kernel'")

    ops = opdock.torch.register(build("float32"))
    compiled = torch.compile(lambda x: ops.f(x), backend="aot_eager", fullgraph=True)
    assert compiled(ZERO).dtype == torch.float32
    build("float32")
    assert compiled(ZERO).dtype == torch.float32
    plugin = build("int8")
    with pytest.raises(RuntimeError, match="has changed"):
        compiled(ZERO)
    opdock.torch.register(plugin)
    assert compiled(ZERO).dtype == torch.int8
    opdock.unregister("test.describe")


def test_the_cache_on_disk_knows_of_a_changed_schema(python, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    script = r"""
        import sys, warnings, opdock.torch, torch
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("ignore")
        source = '''#include <opdock.h>
            OPDOCK_MANIFEST("format = 1\\n name = 'a'\\n version = '1.0.0'\\n [[op]]\\n"
              "schema = 'f(%s x: float32[1]) -> (y: float32[1])'\\n kernels.cpu = 'f'");
            OPDOCK_EXPORT(f) { *(float*)opdock_tensor(&args[0])->data += 1; return 0; }'''
        f = opdock.torch.register(opdock.install(opdock.build_source(source % sys.argv[1]))).f
        compiled = torch.compile(lambda x: (f(x), x)[1], fullgraph=True)
        print(ThreadPoolExecutor().submit(compiled, torch.zeros(1)).result().item())
    """
    assert [python(script, word) for word in ("", "mut")] == ["0.0", "1.0"]


def test_a_pytorch_that_is_too_old_is_named():
    with pytest.raises(ImportError, match="needs PyTorch 2.10 or later"):
        opdock._native.torch_connect(opdock._native.__file__)
