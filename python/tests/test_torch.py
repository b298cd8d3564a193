"""Ops as `torch.ops` operators."""

import math
import re
from pathlib import Path

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing._internal.two_tensor import TwoTensor

import opdock
import opdock.torch

pytestmark = pytest.mark.usefixtures("fresh_torch")
OLDEST = torch.__version__.startswith("2.10.")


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
    with pytest.raises(RuntimeError, match="declares no `backward` op"):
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


def test_each_operator_of_a_size_stays_symbolic(varied):
    function, _ = compiled(lambda x, k: varied.sized(x, k).shape)
    assert function(torch.zeros(7), 5) == (5, 3, 28)
    assert function(torch.zeros(9), 12) == (9, 2, 36)


def test_every_hard_op_that_can_be_traced_passes_opcheck(hard):
    x, y = random(5), random(5)
    opcheck(hard.sum_of, random(5, grad=True), random(5, grad=True), [x])
    opcheck(hard.sum_of, random(5, grad=True), None, [])
    opcheck(hard.product, random(5, grad=True), y)
    opcheck(hard.waves, x, True)
    opcheck(hard.positives, x)
    opcheck(hard.add_to_each, [x, y], random(5))
    opcheck(hard.zeros, 3, torch.int16)


def test_parameters_arrive_exactly(hard):
    assert hard.echo().tolist() == [3, 0.1, math.inf, 1, -1, 3, 3, 0, 0]
    given = hard.echo(-4, 0.3, 2.0, False, 5.0, "é", [7], ["ab", "c"], -9)
    assert given.tolist() == [-4, 0.3, 2, 0, 5, 2, 7, 3, -9]
    function, counter = compiled(lambda seed: hard.echo(lambda_=2.0, seed=seed))
    assert [function(seed)[4::4].tolist() for seed in (5, 6)] == [[2, 5], [2, 6]]
    assert counter.frame_count == 1


def test_outputs_are_pytorchs_own_and_start_as_zeros(hard):
    x = random(64)
    for _ in range(3):
        torch.full_like(x, 7.0)
        y = hard.sum_of(x, None, [])
        assert torch.equal(y, x)
    assert y.resize_(1000).untyped_storage().resizable()
    assert 0 not in hard.where_am_i(x)[1:].tolist()


ALL_DTYPES = {it for it in vars(torch).values() if isinstance(it, torch.dtype)}
OF_ITS_OWN = r"torch\.(q|bits|u?int[1-7]$)"


@pytest.mark.parametrize("dtype", sorted(ALL_DTYPES, key=str), ids=str)
@pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore:.*quantized")
def test_each_dtype_is_kept_or_refused(hard, dtype):
    if re.match(OF_ITS_OWN, str(dtype)) or (OLDEST and re.search("e8m0|float4", str(dtype))):
        with pytest.raises((TypeError, RuntimeError), match="dtype|ScalarType|Quantized"):
            hard.same(torch.empty(2, dtype=dtype))
        return
    x = (torch.arange(4 * dtype.itemsize, dtype=torch.uint8) % 2).view(dtype)
    y = hard.same(x)
    assert y.dtype == dtype and torch.equal(y.view(torch.uint8), x.view(torch.uint8))
    assert hard.same(x.to("meta")).dtype == hard.zeros(1, dtype).dtype == dtype


def test_what_stands_for_other_values_is_resolved_or_refused(hard):
    z = torch.tensor([1 + 2j, 3 - 4j], dtype=torch.complex128)
    assert torch.equal(hard.same(z.conj()), z.conj())
    assert hard.running_sum(z.conj().imag).tolist() == [-2, 2]
    assert hard.running_sum(torch.ones(1).double().expand(2, 2).T).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(TypeError, match="`x`: it is sparse"):
        hard.same(torch.eye(2).to_sparse())
    with pytest.raises(TypeError, match="`x` must be a tensor"):
        hard.same(None)
    shrunk = torch.ones(100)
    shrunk.untyped_storage().resize_(8)
    with pytest.raises(BufferError, match="shrunk to 8 bytes"):
        hard.same(shrunk)


def test_writing_a_lazy_clone_leaves_its_source(hard):
    source = torch.ones(2).double()
    clone = source._lazy_clone()
    hard.add_to(clone, source)
    assert (source.tolist(), clone.tolist()) == ([1, 1], [2, 2])


def test_subclasses_see_the_operator(hard):
    class Marked(torch.Tensor):
        pass

    x = random(3)
    assert type(hard.running_sum(x.as_subclass(Marked))) is Marked
    pair = hard.running_sum(TwoTensor(x, 2 * x))
    torch.testing.assert_close((pair.a, pair.b), (x.cumsum(0), 2 * x.cumsum(0)))


def test_mixed_devices_are_refused(hard):
    x = random(3)
    for a, b in [(x, x.to("meta")), (x.to("meta"), x)]:
        with pytest.raises(ValueError, match=f"`b` is on {b.device}, but `a` is on {a.device}"):
            hard.product(a, b)


def test_an_error_keeps_its_kind(hard):
    x = -torch.ones(2).double()
    with pytest.raises(IndexError, match="adapted.checked: item 0 is negative"):
        hard.checked(x)
    with torch.inference_mode():
        x = x.clone()
        with pytest.raises(ValueError, match="item 0 is negative"):
            hard.guard(x)
        with pytest.raises(RuntimeError, match="IndexError: adapted.checked: item 0"):
            hard.checked(x)
    with pytest.raises(MemoryError, match="cannot allocate float32"):
        hard.zeros(2**50)


def test_a_call_lets_go_of_its_tensors_however_it_ends(hard):
    tensors = [random(3), random(3), random(3), random(4), torch.eye(3).double().to_sparse()]
    x, bias, more, long, sparse = tensors
    hard.sum_of(x, bias, [more])
    for wrong in long, sparse:
        with pytest.raises((ValueError, TypeError)):
            hard.sum_of(x, bias, [wrong, more])
    assert [tensor._use_count() for tensor in tensors] == [1] * 5


def test_a_kernel_may_not_keep_a_tensor(hard):
    with pytest.raises(RuntimeError, match="its kernel kept `x`"):
        hard.keep(random(3))


def test_optional_outputs(hard):
    def signs(x, wanted):
        sin, _, sign = hard.waves(x, wanted)
        return sin if sign is None else sign

    function, counter = compiled(signs)
    for length in 3, 4:
        x = random(length)
        assert torch.equal(function(x, True), (x > 0).int())
        torch.testing.assert_close(function(x, False), x.sin())
    assert counter.frame_count == 2
    assert hard.waves_backward(x, x, x, x.clone()) is None
    assert hard.waves_backward(x, x, x, x.clone(), grad_x=True).tolist() == [0] * 4


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_effect_is_neither_dropped_nor_merged(hard, backend):
    def step(x, weight):
        hard.guard(x)
        hard.draw(x)
        return (hard.draw(x) - hard.draw(x)) * weight

    function, _ = compiled(step, backend)
    x, weight = torch.ones(2).double(), torch.ones(2, requires_grad=True)
    before = hard.draw(x)
    function(x, weight).sum().backward()
    assert weight.grad.tolist() == [-2, -2]
    assert (hard.draw(x) - before).tolist() == [8, 8]
    with pytest.raises(ValueError, match="negative"):
        function(-x, weight)


def test_an_impure_write_is_never_traced(hard):
    x = torch.zeros(2).double()
    hard.draw_into(x)
    assert x[1] - x[0] == 1
    with pytest.raises(RuntimeError, match="would drop or merge such calls"):
        compiled(lambda x: hard.draw_into(x))[0](x)


def test_sizes_that_the_data_decides(hard):
    def mean_of_positives(x):
        at, value = hard.positives(x)
        return (value * at).sum() / value.shape[0]

    function, counter = compiled(mean_of_positives)
    for values, mean in [([1, -1, 3], 3), ([-1, 2, -2, -4], 2)]:
        assert function(torch.tensor(values).double()) == mean
    assert counter.frame_count == 1
    assert [it.shape for it in hard.positives(-torch.ones(2).double())] == [(0,), (0,)]
    with pytest.raises(RuntimeError, match="data-dependent"):
        hard.positives(random(3).to("meta"))


def test_an_exported_program_runs_in_a_new_process(hard, adapted_path, python, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, total, x):
            hard.guard(x)
            hard.add_to(total, hard.product(x, x))
            return hard.positives(x - 1)[1], hard.echo(scale=0.3)[1:3]

    size = {0: torch.export.Dim("size")}
    program = torch.export.export(Model(), (random(4), random(4)), dynamic_shapes=(size, size))
    torch.export.save(program, tmp_path / "model.pt2")
    script = """
        import sys, warnings, opdock.torch, torch
        warnings.simplefilter("ignore")
        opdock.torch.register(opdock.install(sys.argv[1]))
        model = torch.export.load(sys.argv[2]).module()
        total, x = torch.ones(3).double(), torch.tensor([1, 2, 3]).double()
        print([it.tolist() for it in model(total, x)], total.tolist())
        try:
            model(total, -x)
        except ValueError as error:
            print(str(error).splitlines()[0])
    """
    assert python(script, adapted_path, tmp_path / "model.pt2").splitlines() == [
        "[[1.0, 2.0], [0.3, inf]] [2.0, 5.0, 10.0]",
        "adapted.guard: item 0 is negative",
    ]
