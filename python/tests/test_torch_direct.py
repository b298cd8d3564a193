"""A direct call takes only tensors whose memory is sound, and never deceives PyTorch."""

import contextlib

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import opdock

REGISTER = r"opdock\.torch\.register"
# A raw function's small tensors are always compared, and its large ones only if they may be saved.
SIZES = [2, 100_000]

pytestmark = pytest.mark.filterwarnings("ignore")


class Older(torch.Tensor):
    """As in a PyTorch that has no exchange API."""

    __dlpack_c_exchange_api__ = None


def shrunk(size):
    x = torch.ones(8)[2:]
    x.untyped_storage().resize_(size)
    return x


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(100)[10:]


def negated():
    return torch.tensor([1 + 2j]).conj().imag


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (negated, "resolve_neg"),
        (lambda: [1, {"deep": negated()}], "resolve_neg"),
        (lambda: negated().as_subclass(Older), "resolve_neg"),
        (lambda: torch.ones(2, dtype=torch.complex64).conj(), "resolve_conj"),
        (lambda: torch.empty(2, dtype=torch.int4), "view it as `uint8`"),
        (lambda: torch.ones(9, device="meta")[1:], "meta"),
        (lambda: torch.ones(2).to_sparse(), "Sparse"),
        (lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), "Nested"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8), "QInt"),
        (lambda: torch.masked.masked_tensor(torch.ones(2), torch.ones(2) > 0), "MaskedTensor"),
        (lambda: torch._efficientzerotensor(4)[1:], "no plain memory"),
        (lambda: shrunk(0), "shrunk"),
        (lambda: shrunk(28), "shrunk"),
        (fake, "FakeTensor"),
    ],
)
def test_memory_that_does_not_hold_the_values_is_refused(probes, make, cause):
    with pytest.raises(BufferError, match=cause):
        probes.nothing(make())
    with pytest.raises(BufferError, match=cause):
        opdock.Function(make)()


def test_a_plain_subclass_and_an_older_pytorch_work(nn):
    y = torch.zeros(2).as_subclass(Older)
    nn.op("softmax")(torch.nn.Parameter(torch.zeros(2), requires_grad=False), y)
    assert y.tolist() == [0.5, 0.5]
    with torch.device("cpu"):
        assert torch.equal(nn.op("softmax")(y), y)


@pytest.mark.parametrize("keep", ["Tensor", "argument", "item", "callback"])
def test_a_kept_tensor_keeps_its_memory(probes, keep):
    x = torch.ones(1 << 20)
    probes.swap(
        {
            "Tensor": lambda: opdock.Tensor(x),
            "argument": lambda: x,
            "item": lambda: [x],
            "callback": opdock.Function(lambda: x),
        }[keep]()
    )
    with pytest.raises(RuntimeError, match="not resizable"):
        x.untyped_storage().resize_(0)
    x.data = torch.zeros(1)
    assert np.asarray(probes.swap(None)).sum() == 1 << 20


def test_a_tensor_that_was_not_kept_can_be_resized(probes, nn):
    x = torch.ones(2)
    probes.nothing(x, [x])
    nn.op("softmax")(torch.ones(2), y=x)
    nn.op("softmax").infer(x)
    assert x.resize_(1000)[:2].tolist() == [0.5, 0.5]


def test_memory_stays_during_a_call():
    x = torch.ones(1 << 20)

    def meddle(tensor):
        with pytest.raises(RuntimeError, match="not resizable"):
            x.resize_(1 << 21)
        x.set_(torch.zeros(1))
        return float(np.asarray(tensor).sum())

    assert opdock.Function(lambda f, tensor: f(tensor))(meddle, x) == 1 << 20


def test_memory_that_was_moved_anyway_is_noticed(probes):
    x = torch.ones(2)
    kept = opdock.Tensor(x)
    with pytest.raises(BufferError, match="moved during the call"):
        opdock.Function(lambda _: x.share_memory_() is None)(x)
    with pytest.raises(BufferError, match="moved"):
        probes.nothing(kept)


def test_a_gradient_is_never_dropped(nn, probes):
    softmax, w = nn.op("softmax"), torch.zeros(2, requires_grad=True)
    for call in [softmax, lambda w: probes.nothing([w]), lambda w: opdock.Function(lambda: w)()]:
        with pytest.raises(RuntimeError, match=f"requires a gradient.*{REGISTER}"):
            call(w)
    with forward_ad.dual_level():
        assert softmax(w.detach()).tolist() == [0.5, 0.5]
        with torch.no_grad(), pytest.raises(RuntimeError, match="tangent"):
            softmax(forward_ad.make_dual(torch.ones(2), torch.ones(2)))
    for mode in [torch.no_grad, torch.inference_mode]:
        with mode():
            assert softmax(w).tolist() == [0.5, 0.5]
    assert softmax.infer(w)[0][0] == (2,)


def test_an_autograd_function_may_call_directly(probes):
    class AddOne(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            probes.add_one(x, y := torch.empty_like(x))
            return y

        backward = jvp = staticmethod(lambda ctx, gradient: gradient)

    w = torch.zeros(2, requires_grad=True)
    (AddOne.apply(w.exp()) + w).sum().backward()
    assert w.grad.tolist() == [2, 2]
    with forward_ad.dual_level():
        y = AddOne.apply(forward_ad.make_dual(torch.ones(2), torch.full((2,), 3.0)))
        assert forward_ad.unpack_dual(y).tangent.tolist() == [3, 3]


def exported(function):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})
    return torch.export.export(module(), (torch.ones(2),))


def counted(function):
    with FlopCounterMode(display=False):
        function(torch.ones(2))


OBSERVERS = {
    "jit.trace": lambda f: torch.jit.trace(f, torch.ones(2)),
    "make_fx": lambda f: make_fx(f)(torch.ones(2)),
    "pre_dispatch": lambda f: make_fx(f, pre_dispatch=True)(torch.ones(2)),
    "symbolic_trace": torch.fx.symbolic_trace,
    "export": exported,
    "dispatch mode": counted,
    "vmap": lambda f: torch.vmap(f)(torch.ones(3, 2)),
    "functionalize": lambda f: torch.func.functionalize(f)(torch.ones(2)),
    "grad": lambda f: torch.func.grad(lambda x: f(x).sum())(torch.ones(2)),
    "jvp": lambda f: torch.func.jvp(f, (torch.ones(2),), (torch.ones(2),)),
}


@pytest.mark.parametrize("observer", OBSERVERS)
@pytest.mark.parametrize("wrap", [lambda x: x, opdock.Tensor])
def test_a_trace_or_a_transform_is_never_bypassed(probes, observer, wrap):
    def function(x):
        probes.nothing(wrap(x))
        return x + 1

    with pytest.raises((BufferError, RuntimeError), match=REGISTER):
        OBSERVERS[observer](function)


def test_a_registered_op_is_traced(nn):
    softmax = opdock.torch.register(nn).softmax
    for observer in ["jit.trace", "make_fx", "pre_dispatch"]:
        traced = OBSERVERS[observer](lambda x: softmax(x))
        assert traced(torch.tensor([0, -1000.0])).tolist() == [1, 0]


def test_compiled_code_makes_the_call_each_time(probes):
    def function(x):
        opdock.ops.probes.bump(y := x * 2)
        return y + x

    compiled = torch.compile(function, backend="aot_eager")
    assert [compiled(torch.full((1,), n)).item() for n in (0.0, 10.0)] == [1, 31]
    with pytest.raises(RuntimeError, match=REGISTER):
        compiled(torch.ones(1, requires_grad=True))


@contextlib.contextmanager
def saved(x):
    """Has autograd save a tensor, and then need it."""
    w = torch.ones_like(x, requires_grad=True)
    loss, before = (w * x).sum(), x.clone()
    yield
    loss.backward()
    assert torch.equal(w.grad, before)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[1:], torch.detach, opdock.Tensor])
def test_autograd_learns_of_each_write_and_no_read(probes, showcase, nn, size, view):
    def like(x):
        return torch.full(x.shape, 7.0)

    softmax = nn.op("softmax")
    for write in [
        opdock.ops.probes.bump,
        lambda x: softmax(like(x), x),
        lambda x: softmax(y=x, x=like(x)),
        lambda x: showcase.add_one(like(x), x),
        lambda x: probes.add_one(like(x), x),
        opdock.Function(lambda x: np.asarray(x).fill(9)),
    ]:
        x = torch.full((size,), 3.0)
        with pytest.raises(RuntimeError, match="modified by an inplace"), saved(x):
            write(view(x))
    for read in [softmax, showcase.add_one, probes.add_one]:
        x = torch.full((size,), 3.0)
        with saved(x):
            read(view(x), like(view(x)))


@pytest.mark.parametrize("size", SIZES)
def test_a_raw_function_writes_unsaved_and_inference_tensors(probes, size):
    x, y = torch.ones(size), torch.zeros(size)
    probes.add_one(x, y)
    assert (y._version, y[-1]) == (1, 2)
    with torch.inference_mode():
        probes.add_one(y, z := torch.zeros(size))
        opdock.ops.probes.bump(z)
    assert z[-1] == 4


def test_outputs_are_pytorchs_own(adapted):
    x = torch.ones(2, dtype=torch.float64)
    sum_of, backward = adapted.op("sum_of"), adapted.op("waves_backward")
    outputs = [sum_of(x, None, []), sum_of.plan(x, None, [])(x, None, [])]
    outputs += [
        backward(x, 0 * x, x, x.clone(), True),
        backward(x, 0 * x, x, x.clone(), grad_x=True),
    ]
    for output in outputs:
        assert output.resize_(1000)[:2].tolist() == [1, 1]
