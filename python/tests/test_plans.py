"""Plans, copies, and what a schema can say beyond shapes."""

import pickle

import numpy as np
import pytest
import torch

import opdock

TABLE = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_an_index_is_checked_against_its_range(kernels, wrap):
    take = kernels.op("take")
    assert take(wrap(TABLE), wrap(np.array([3, 0]))).tolist() == TABLE[[3, 0]].tolist()
    with pytest.raises(ValueError, match=r"`ids\[1\]` is 4, but must be in 0..V"):
        take(wrap(TABLE), wrap(np.array([3, 4])))


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("x", [[], [0], [2], [0, 5, 0, 7]])
def test_the_data_decides_a_size(kernels, wrap, x):
    x = np.array(x, "float32")
    assert kernels.op("nonzero")(wrap(x)).tolist() == np.flatnonzero(x).tolist()


def test_a_given_output_comes_back_cut_to_its_size(kernels):
    nonzero, at = kernels.op("nonzero"), np.full(3, -1)
    assert nonzero(np.array([0, 1, 0], "float32"), at).tolist() == [1]
    assert nonzero.bounds == [("M", "N")]


def test_a_seed_has_64_bits_and_each_tensor_of_a_list_is_written(kernels):
    stir, xs = kernels.op("stir"), [np.zeros(2, "uint64"), np.zeros(4, "uint64")[::2]]
    stir(xs, 2**64 - 1)
    assert [x.tolist() for x in xs] == [[2**64 - 1] * 2] * 2
    assert not stir.is_pure
    with pytest.raises(ValueError, match="two of its tensors overlap"):
        stir([xs[0], xs[0][1:]], 1)
    with pytest.raises((OverflowError, ValueError), match="seed"):
        stir(xs, 2**64)


def test_a_write_to_a_list_of_tensors_counts_as_an_in_place_change(kernels):
    x = torch.zeros(2, dtype=torch.uint64)
    before = x._version
    kernels.op("stir")([x], 1)
    assert (x.tolist(), x._version > before) == ([1, 1], True)


def test_a_plan_runs_on_tensors_like_its_own(kernels):
    plan = kernels.op("take").plan(TABLE, ((2,), "int64", "cpu"), U="float64")
    assert (plan.copies, plan.workspace_bytes, plan.outputs[0][0]) == ([], 0, (2, 3))
    y = plan(TABLE + 1, np.array([0, 1]))
    assert (y.dtype, y.tolist()) == ("float64", (TABLE[:2] + 1).tolist())
    assert plan(TABLE, ids=np.array([2, 2]), y=y) is y
    assert y.tolist() == TABLE[[2, 2]].tolist()
    with pytest.raises(ValueError, match="but the plan was made for"):
        plan(TABLE, np.array([0]))
    with pytest.raises(ValueError, match="must be in 0..V"):
        plan(TABLE, np.array([0, -1]))
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(plan)


def test_a_plan_refuses_a_tensor_that_needs_a_gradient(kernels):
    table, ids = torch.from_numpy(TABLE).requires_grad_(), torch.tensor([0])
    with pytest.raises(Exception, match="grad"):
        kernels.op("take").plan(table.detach(), ids)(table, ids)


def test_a_plan_shows_its_kernel_and_its_copies(kernels):
    nonzero, take, ids = kernels.op("nonzero"), kernels.op("take"), np.array([0])
    assert nonzero.plan(np.zeros(1, "float32")).target == "cpu when N == 1"
    assert take.plan(TABLE[:, :2], ids).copies == []
    assert take.plan(TABLE.T, ids).copies == ["table"]
    strict = take.without_copies()
    with pytest.raises(pickle.PicklingError, match="without copies"):
        pickle.dumps(strict)
    with pytest.raises(ValueError, match="`table` would be copied"):
        strict(TABLE.T, ids)
    assert opdock.get_op("kernels.take")(TABLE.T, ids).tolist() == [TABLE[:, 0].tolist()]
