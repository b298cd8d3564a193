"""Ops as `torch.ops` operators."""

from pathlib import Path

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import opdock
import opdock.torch


@pytest.fixture(autouse=True)
def fresh_torch():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(scope="module")
def ops(nn):
    return opdock.torch.register(nn)


@pytest.fixture(scope="module")
def varied():
    plugin = opdock.install(opdock.build(Path(__file__).with_name("varied.c")))
    yield opdock.torch.register(plugin)
    plugin.uninstall()


def random(*shape, grad=False, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, requires_grad=grad)


def opcheck(operator, *args, **kwargs):
    assert set(torch.library.opcheck(operator, args, kwargs).values()) == {"SUCCESS"}


def compiled(function, backend="aot_eager"):
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, backend=counter, fullgraph=True, dynamic=True), counter


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_example_ops_pass_opcheck(ops, dtype):
    x, weight = random(2, 3, 8, dtype=dtype), random(8, dtype=dtype)
    opcheck(ops.softmax, x)
    opcheck(ops.matmul, x[0], x[1].T, scale=2.0)
    opcheck(ops.rms_norm_backward, x, x.clone(), weight)
    opcheck(ops.rms_norm, x.requires_grad_(), weight.requires_grad_(), 1e-3)


def test_the_example_in_c_passes_opcheck(clamp_path):
    plugin = opdock.install(clamp_path, name="clamped")
    clamp = opdock.torch.register(plugin, namespace="limits").clamp
    x = random(4, 5, dtype=torch.float32)
    opcheck(clamp, x, high=0.5)
    assert torch.equal(torch.ops.limits.clamp(x, high=0.5), x.clamp(-1, 0.5))
    plugin.uninstall()


def test_gradcheck(ops):
    assert torch.autograd.gradcheck(
        ops.rms_norm, (random(2, 3, 5, grad=True), random(5, grad=True))
    )
    assert torch.autograd.gradcheck(ops.rms_norm, (random(3, 5, grad=True), random(5), 0.5))


def test_one_graph_serves_every_shape(ops):
    def layer(x, weight, matrix):
        y = ops.rms_norm(x, weight, eps=1e-3)
        return y * 2, ops.softmax(ops.matmul(y.detach(), matrix))

    function, counter = compiled(layer, backend="inductor")
    for rows, width, columns in [(3, 8, 5), (7, 4, 6), (20, 33, 2)]:
        x, weight, matrix = random(rows, width, grad=True), random(width), random(width, columns)
        y = torch.nn.functional.rms_norm(x, [width], weight, 1e-3)
        doubled, probabilities = function(x, weight, matrix)
        torch.testing.assert_close((doubled, probabilities), (y * 2, (y @ matrix).softmax(-1)))
        torch.testing.assert_close(*(torch.autograd.grad(z.sum(), x) for z in (doubled, y * 2)))
    assert counter.frame_count == 1


def test_a_model_trains_as_it_does_on_torchs_own_op(ops):
    def train(norm):
        torch.manual_seed(1)
        first, last = torch.nn.Linear(4, 16), torch.nn.Linear(16, 1)
        weight, x = torch.ones(16, requires_grad=True), torch.randn(64, 4)
        optimiser = torch.optim.SGD([weight, *first.parameters(), *last.parameters()], lr=0.05)
        losses = []
        for _ in range(200):
            optimiser.zero_grad()
            loss = (last(norm(first(x), weight).tanh()) - x[:, :1] * x[:, 1:2]).square().mean()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    ours = train(ops.rms_norm)
    assert ours[-1] < ours[0] / 3
    theirs = train(lambda x, weight: torch.nn.functional.rms_norm(x, [16], weight, 1e-6))
    assert ours == pytest.approx(theirs, rel=1e-3)


def test_a_written_input_is_declared(varied):
    opcheck(varied.accumulate, random(4), random(4))

    def twice(total, x):
        varied.accumulate(total, x)
        varied.accumulate(total, x)

    total, x = torch.zeros(5, dtype=torch.float64), random(5)
    compiled(twice)[0](total, x)
    assert torch.equal(total, 2 * x)


def test_computed_sizes_stay_symbolic(varied):
    opcheck(varied.halves, random(7), 3)
    function, counter = compiled(lambda x, pad: [y.flip(0) for y in varied.halves(x, pad)])
    for length, pad in [(9, 2), (12, 5)]:
        x = random(length)
        low, high = function(x, pad)
        assert (len(low), len(high)) == (length // 2, length - length // 2 + pad)
        assert torch.equal(torch.cat([high, low]).flip(0)[:length], x)
    assert counter.frame_count == 1


def test_optional_and_variadic_inputs(varied):
    x, bias, more = random(4, grad=True), random(4, grad=True), [random(4), random(4)]
    torch.testing.assert_close(varied.shift(x, None, more, 2.0), x + more[0] + more[1] + 2)
    opcheck(varied.shift, x, bias, more)
    assert torch.autograd.gradcheck(lambda x, bias: varied.shift(x, bias, more), (x, bias))
    assert torch.autograd.gradcheck(lambda x: varied.shift(x, None, [], 1.0), (x,))


def test_a_missing_gradient_is_an_error(ops, varied):
    with pytest.raises(RuntimeError, match="gives no `grad_more`"):
        varied.shift(random(4), None, [random(4, grad=True)]).sum().backward()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        ops.softmax(random(4, grad=True)).sum().backward()


def test_parameters_of_each_type_and_no_input_tensor(varied):
    torch.testing.assert_close(varied.zeros(3), torch.zeros(3, dtype=torch.float16))
    function, _ = compiled(lambda n: varied.zeros(n, torch.int32, axes=[2], note="x") + 1)
    torch.testing.assert_close(function(4), torch.ones(4, dtype=torch.int32))


def test_an_infer_function_describes_the_outputs(varied):
    function, _ = compiled(lambda x: varied.zeros_like(x) + x)
    for x in [random(2, 3), torch.arange(5)]:
        torch.testing.assert_close(function(x), x)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_call_is_checked_with_or_without_data(ops, device):
    x = torch.ones(2, 8, device=device)
    y = ops.rms_norm(x, x[0])
    assert (y.shape, y.device) == (x.shape, x.device)
    with pytest.raises(ValueError, match=r"`weight` has shape \[4\]"):
        ops.rms_norm(x, x[0, :4])


def test_registering_again_replaces_the_operators(nn, ops):
    again = opdock.torch.register(nn)
    assert again.softmax(torch.zeros(2)).tolist() == [0.5, 0.5]


def test_what_cannot_be_registered(nn):
    with pytest.raises(TypeError, match="expected a Plugin.*got Module"):
        opdock.torch.register(nn.module)
    with pytest.raises(ValueError, match="not an identifier"):
        opdock.torch.register(nn, namespace="a::b")


def test_an_operator_that_is_held_outlives_registering_a_new_build(nn_path):
    plugin = opdock.install(nn_path, name="again")
    held = opdock.torch.register(plugin).rms_norm.default
    x, weight = torch.full((1, 2), 5.0), torch.ones(2, requires_grad=True)
    earlier = held(x, weight, 0.0)
    plugin.reload()
    assert opdock.torch.register(plugin).rms_norm.default is held
    with pytest.raises(RuntimeError, match="another build was registered since the forward pass"):
        earlier.sum().backward()
    held(x, weight, 0.0).sum().backward()
    assert weight.grad.tolist() == [1, 1]
    plugin.uninstall()


def test_forward_mode_is_refused_and_not_zero(ops):
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(ops.softmax, (torch.ones(2),), (torch.ones(2),))


def test_each_operator_of_a_size_stays_symbolic(varied):
    function, _ = compiled(lambda x, k: varied.sized(x, k).shape)
    assert function(torch.zeros(7), 5) == (5, 3, 28)
    assert function(torch.zeros(9), 12) == (9, 2, 36)


def test_a_bound_or_an_effect_runs_eagerly_and_is_never_traced(kernels):
    ops, x = opdock.torch.register(kernels), torch.zeros(2, dtype=torch.uint64)
    assert ops.nonzero(torch.tensor([0.0, 2.0])).tolist() == [1]
    ops.stir([x], 5)
    assert x.tolist() == [5, 5]
    with pytest.raises(RuntimeError, match="the data decides its sizes"):
        compiled(lambda x: ops.nonzero(x))[0](torch.ones(2))
    with pytest.raises(RuntimeError, match="a compiler might drop its calls"):
        compiled(lambda x: ops.stir([x], 5))[0](x)


def test_an_op_that_pytorch_cannot_declare_is_left_out(clamp_path, tmp_path):
    schemas = ["a(w: object) -> (y: int8[])", "b(x: T[N]) -> (y: T[N]?)", "c() -> (y: int8[])"]
    text = f"format = 1\nname = 'partial'\nversion = '1.0.0'\nlibrary = '{clamp_path}'\n"
    text += "".join(f"[[op]]\nschema = '{it}'\nkernels.cpu = 'clamp'\n" for it in schemas)
    (tmp_path / "partial.toml").write_text(text)
    plugin = opdock.install(tmp_path / "partial.toml")
    with pytest.warns(UserWarning, match="is left out: `(w` is an object|y` is optional)"):
        ops = opdock.torch.register(plugin)
    assert [hasattr(ops, name) for name in "abc"] == [False, False, True]
    plugin.uninstall()
