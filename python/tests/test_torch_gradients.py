"""A derivative through an operator is right, or an error."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import opdock.torch

pytestmark = [
    pytest.mark.usefixtures("fresh_torch"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.script"),
    pytest.mark.filterwarnings("ignore:Error detected in"),
]


def random(*shape, grad=False):
    return torch.randn(shape, dtype=torch.float64, requires_grad=grad)


def rms_norm(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)


TRANSFORMS = {
    "grad": lambda f: func.grad(lambda x, w: f(x, w).square().sum(), argnums=(0, 1)),
    "jacrev": lambda f: func.jacrev(f, argnums=(0, 1)),
    "vmap of x": lambda f: func.vmap(f, in_dims=(0, None)),
    "vmap of weight": lambda f: lambda x, w: func.vmap(f, in_dims=(None, 1))(x, x.T * 2),
    "vmap of vmap": lambda f: lambda x, w: func.vmap(func.vmap(f, (0, None)), (None, 0))(x, x),
    "vmap of nothing": lambda f: lambda x, w: func.vmap(f, in_dims=(0, None))(x[:0], w),
    "vmap of grad": lambda f: func.vmap(TRANSFORMS["grad"](f), in_dims=(0, None)),
    "grad of vmap": lambda f: TRANSFORMS["grad"](TRANSFORMS["vmap of weight"](f)),
    "compiled grad": lambda f: torch.compile(
        TRANSFORMS["grad"](f), backend="aot_eager", fullgraph=True
    ),
    "compiled vmap": lambda f: torch.compile(
        TRANSFORMS["vmap of x"](f), backend="aot_eager", fullgraph=True
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree_with_pytorchs_own_op(ops, name):
    x, weight, transform = random(3, 4), random(4), TRANSFORMS[name]
    ours = transform(lambda x, weight: ops.rms_norm(x, weight))
    assert_close(ours(x, weight), transform(rms_norm)(x, weight))


def test_autograd_sees_through_a_transform(ops):
    x, weight = random(3, 4), random(4, grad=True)
    losses = [func.vmap(f, (0, None))(x, weight).square().sum() for f in (ops.rms_norm, rms_norm)]
    assert_close(*(torch.autograd.grad(loss, weight) for loss in losses))


def test_a_batch_is_not_folded_into_the_ellipsis(hard):
    x = random(3, 4)
    assert_close(func.vmap(hard.running_sum)(x), x.cumsum(1))


def test_vmap_of_optional_variadic_and_written_arguments(hard):
    x, total = random(3, 4), torch.zeros(3, 4).double()
    assert_close(func.vmap(lambda row: hard.sum_of(x[0], None, [row, row]))(x), x[0] + 2 * x)
    assert_close(func.vmap(lambda row: hard.waves(row)[1])(x), x.cos())
    func.vmap(lambda total, row: (hard.add_to(total, row), row)[1])(total, x)
    assert_close(total, x)
    with pytest.raises(RuntimeError, match="writes `total`, so `vmap` must batch that too"):
        func.vmap(lambda row: (hard.add_to(total[0], row), row)[1])(x)
    with pytest.raises(RuntimeError, match="the data decides its sizes"):
        func.vmap(hard.positives)(x)


def test_vmap_of_an_impure_op_follows_its_randomness(hard):
    x = random(3, 1)

    def draws(randomness):
        return func.vmap(lambda row: hard.draw(x[0]) + 0 * row, randomness=randomness)(x)

    assert len(draws("different").unique()) == 3
    assert len(draws("same").unique()) == 1
    with pytest.raises(RuntimeError, match="randomness"):
        draws("error")
    with pytest.raises(RuntimeError, match="is not pure"):
        func.vmap(hard.draw, randomness="same")(x)


def test_several_outputs_and_a_backward_op_that_writes(hard):
    x = random(4, grad=True)
    assert torch.autograd.gradcheck(lambda x: hard.waves(x)[:2], (x,))
    _, cos, sign = hard.waves(x, True)
    (cos * sign).sum().backward()
    assert_close((cos, x.grad), (x.cos(), -x.sin() * sign))
    assert_close(func.grad(lambda x: hard.waves(x)[0].sum())(x), x.cos())


def test_a_second_derivative_needs_a_backward_op_of_the_backward_op(ops, hard):
    assert torch.autograd.gradgradcheck(hard.product, (random(3, grad=True), random(3, grad=True)))
    x = random(3)
    cubes = func.jacrev(func.grad(lambda x: hard.product(hard.product(x, x), x).sum()))
    assert_close(cubes(x), (6 * x).diag())

    def loss(x):
        return ops.rms_norm(x, torch.ones(3).double()).sum()

    with pytest.raises(RuntimeError, match="rms_norm_backward has no gradient"):
        func.jacrev(func.grad(loss))(x)
    with pytest.raises(RuntimeError, match="rms_norm_backward has no gradient"):
        torch.autograd.functional.hessian(loss, x)


def dual(function, x):
    with forward_ad.dual_level(), torch.no_grad():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


def jvp(function, x):
    return func.jvp(function, (x,), (torch.ones_like(x),))[1]


def jacfwd(function, x):
    return func.jacfwd(function)(x).sum(1)


@pytest.mark.parametrize("forward_mode", [dual, jvp, jacfwd])
def test_forward_mode_is_refused_only_where_a_tangent_would_be_lost(hard, forward_mode):
    x, constant = random(3), random(3)

    def written(x):
        total = torch.zeros_like(x)
        hard.add_to(total, x)
        return total

    for function in hard.running_sum, lambda x: hard.product(x, constant), written:
        with pytest.raises(RuntimeError, match="no forward-mode derivative"):
            forward_mode(function, x)
    assert_close(forward_mode(lambda x: x * hard.running_sum(constant), x), constant.cumsum(0))
    assert_close(forward_mode(lambda x: x * hard.signs(x), x), (x > 0).double())


def test_an_op_without_a_backward_op_is_refused_only_where_its_gradient_counts(hard):
    x = random(3, grad=True)
    hard.running_sum(x)
    assert_close(func.grad(lambda x: (x * hard.signs(x)).sum())(x), (x > 0).double())
    with pytest.raises(RuntimeError, match="declares no `backward` op"):
        func.grad(lambda x: hard.running_sum(x).sum())(x)


def overwritten(hard, weight):
    total = weight * 1
    hard.add_to(total, torch.ones(3).double())
    return total.sum()


def added(hard, weight):
    total = torch.zeros(2, 3).double()
    hard.add_to(total[1], weight)
    return total.sum() + weight.sum()


def added_to_each(hard, weight):
    totals = torch.zeros(2, 3).double()
    hard.add_to_each([totals[0], totals[1]], weight)
    return totals.sum() + weight.sum()


@pytest.mark.parametrize("loss", [overwritten, added, added_to_each])
def test_a_write_has_no_gradient(hard, loss):
    weight = random(3, grad=True)
    value = loss(hard, weight)
    with torch.no_grad():
        assert value == loss(hard, weight)
    compiled = torch.compile(lambda it: loss(hard, it), backend="aot_eager", fullgraph=True)
    ways = [value.backward, lambda: func.grad(lambda it: loss(hard, it))(weight)]
    for way in [*ways, lambda: compiled(weight).backward()]:
        with pytest.raises(RuntimeError, match="has no gradient, as it writes `totals?`"):
            way()


def test_a_leaf_is_written_only_without_gradients(hard):
    weight, x = torch.zeros(3).double().requires_grad_(), torch.ones(3).double()
    with pytest.raises(RuntimeError, match="leaf"):
        hard.add_to(weight, x)
    assert weight.tolist() == [0] * 3
    with torch.no_grad():
        hard.add_to(weight, x)
    assert weight.tolist() == [1] * 3 and weight.is_leaf


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_write_moves_the_version(hard, mode):
    weight, x = random(3, grad=True), random(2, 3)
    loss = (weight * x).sum()
    with mode():
        hard.add_to_each([x[1]], random(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_computes_again_only_what_is_pure(hard, reentrant):
    x = random(3, grad=True)
    checkpoint(lambda x: hard.product(x, x), x, use_reentrant=reentrant).sum().backward()
    assert_close(x.grad, 2 * x)
    noisy = checkpoint(lambda x: x * hard.draw(x.detach()), x, use_reentrant=reentrant)
    with pytest.raises(RuntimeError, match="keep it out of `checkpoint`"):
        noisy.sum().backward()


@pytest.mark.parametrize("way", ["eager", "compiled", "func"])
def test_an_op_follows_a_linear_layer_under_autocast(ops, way):
    linear, x, weight = torch.nn.Linear(4, 8), torch.randn(3, 4), torch.randn(8, requires_grad=True)

    def loss(weight, norm):
        with torch.autocast("cpu"):
            return norm(linear(x), weight).square().sum()

    def ours(weight):
        return loss(weight, ops.rms_norm)

    theirs = torch.autograd.grad(
        loss(weight, lambda x, weight: rms_norm(x.float(), weight)), weight
    )
    if way == "func":
        assert_close((func.grad(ours)(weight),), theirs)
    else:
        run = (
            torch.compile(ours, backend="aot_eager", fullgraph=True) if way == "compiled" else ours
        )
        assert_close(torch.autograd.grad(run(weight), weight), theirs)


def test_autocast_changes_only_what_the_op_would_refuse(ops, hard, rebuilt):
    schema = "mix(mut total: T[N], x: T[N]) -> (y: T[N]) where T: float32 | bfloat16"
    mix, x = opdock.torch.register(rebuilt("cast", [schema])).mix, torch.ones(2)
    with torch.autocast("cpu"):
        assert [hard.same(it).dtype for it in (x, x.half())] == [torch.float32, torch.float16]
        assert hard.same_half(x).dtype == mix(x.bfloat16(), x).dtype == torch.bfloat16
        with pytest.raises(TypeError, match="float64"):
            ops.rms_norm(x.double(), x)
        with pytest.raises(TypeError, match="float16"):
            mix(x.half(), x)


def test_a_gradient_that_the_backward_op_would_drop_is_refused(hard):
    x = torch.tensor([2.0, -1.0, 4.0], dtype=torch.float64, requires_grad=True)

    def through(output):
        return lambda x: hard.sine(x)[output].sum()

    def compiled(function):
        return torch.compile(function, backend="aot_eager", fullgraph=True)

    for gradient in (
        lambda function: torch.autograd.grad(function(x), x)[0],
        lambda function: func.grad(function)(x),
        lambda function: torch.autograd.grad(compiled(function)(x), x)[0],
    ):
        assert_close(gradient(through(0)), x.cos())
        with pytest.raises(RuntimeError, match="no gradient through `cos`"):
            gradient(through(1))
    assert torch.autograd.grad(hard.positives(x)[1].sum(), x)[0].tolist() == [1, 0, 1]


def test_a_gradient_with_more_axes_is_not_summed(rebuilt):
    schemas = [
        "f(x: float32[N, D], w: float32[D]) -> (y: float32[N, D])",
        "b(grad_y: float32[N, D]) -> (grad_w: float32[N, D])",
    ]
    plugin = rebuilt("summed", schemas, first="backward = 'b'")
    y = opdock.torch.register(plugin).f(torch.ones(2, 3), torch.ones(3, requires_grad=True))
    with pytest.raises(RuntimeError, match="`grad_w` must have 1 axes"):
        y.sum().backward()
