"""The seeded calls that `extension_calls.py` makes, wrong ones too."""

import itertools
import re
import struct
from pathlib import Path

import ml_dtypes
import numpy

RANDOM = numpy.random.default_rng(0)
# PyTorch's numbers.
DTYPES = {"uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "float16": 5, "float32": 6}
DTYPES |= {"float64": 7, "bool": 11, "bfloat16": 15}


def array(*shape, dtype="float32", scale=4):
    values = RANDOM.normal(size=shape) * scale
    if dtype in ("bool", "uint8"):
        values = abs(values) // 2
    return numpy.asarray(values).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def spaced(values):
    """The same elements with gaps, and their axes in the other order."""
    whole = numpy.zeros([2 * it for it in values.shape[::-1]], values.dtype).T
    part = whole[(..., *[slice(None, None, 2)] * values.ndim)]
    part[...] = values
    return part


def torchvision(call):
    def corners(count, dtype):
        start = RANDOM.uniform(0, 6, (count, 2))
        return numpy.hstack([start, start + RANDOM.uniform(1, 6, (count, 2))]).astype(dtype)

    def run(name, *args):
        """Also with each tensor of another dtype, and some of another rank."""
        for at, it in enumerate(args):
            if isinstance(it, numpy.ndarray) and it.size:
                call(f"torchvision::{name}", *args[:at], it.astype("int16"), *args[at + 1 :])
        if "nms" in name or name == "deform_conv2d":
            call(f"torchvision::{name}", args[0][None], *args[1:])
            call(f"torchvision::{name}", args[0], args[1][1:], *args[2:])
        args = [lay(it) if isinstance(it, numpy.ndarray) else it for it in args]
        return call(f"torchvision::{name}", *args)

    call("torchvision::_cuda_version")
    kinds = itertools.product(["float32", "float64", "float16"], [numpy.asarray, spaced], [7, 0])
    for dtype, lay, count in kinds:  # noqa: B007
        boxes, image = corners(count, dtype), array(2, 8, 9, 10, dtype=dtype)
        rois = numpy.hstack([RANDOM.integers(0, 2, (count, 1)).astype(dtype), boxes])
        run("nms", corners(count * 9, dtype), array(count * 9, dtype=dtype).round(), 0.3)
        run("qnms", boxes.astype("uint8"), array(count, dtype="uint8"), 0.3)
        turned = numpy.hstack([boxes, array(count, 1, dtype=dtype)])
        run("box_iou_rotated", turned, turned[::2])
        whole = abs(image[:1]).astype("uint8"), (rois * [0, 1, 1, 1, 1]).astype("uint8")
        run("qroi_align", *whole, 0.5, 1, 1.0, 0, 1.0, 2, 3, 2, True)
        call("torchvision::roi_align", image, boxes, 1.0, 2, 2, 2, False)

        grad, small = array(count, 8, 2, 2, dtype=dtype), array(count, 2, 2, 2, dtype=dtype)
        run("roi_align", image, rois, 0.9, 2, 2, -1, True)
        run("_roi_align_backward", grad, rois, 0.9, 2, 2, *image.shape, 2, False)
        _, argmax = run("roi_pool", image, rois, 0.9, 2, 2)
        run("_roi_pool_backward", grad, rois, argmax, 0.9, 2, 2, *image.shape)
        _, mapping = run("ps_roi_align", image, rois, 0.9, 2, 2, 2)
        run("_ps_roi_align_backward", small, rois, mapping, 0.9, 2, 2, 2, *image.shape)
        _, mapping = run("ps_roi_pool", image, rois, 0.9, 2, 2)
        run("_ps_roi_pool_backward", small, rois, mapping, 0.9, 2, 2, *image.shape)

        shapes = [(count, 4, 5, 6), (6, 2, 3, 2), (count, 24, 3, 7), (count, 12, 3, 7), (6,)]
        tensors = [array(*shape, dtype=dtype, scale=0.5) for shape in shapes]
        for has_mask in True, False:
            settings = 2, 1, 1, 1, 1, 1, 2, 2, has_mask
            result = run("deform_conv2d", *tensors, *settings)
            grad = array(*result.shape, dtype=dtype, scale=0.5)
            run("_deform_conv2d_backward", grad, *tensors, *settings)


class Some:
    """An optional that has a value."""

    def __init__(self, value):
        self.value = value


def aten(name, *args, results="T"):
    """The arguments by which `probe::aten` calls an operator."""
    kinds, tensors, numbers, text = "", [], [], ""
    for it in args:
        if isinstance(it, Some):
            kinds, it = kinds + "?", it.value  # noqa: PLW2901
        if isinstance(it, numpy.ndarray):
            kinds, tensors = kinds + "T", [*tensors, it]
        elif isinstance(it, tuple):
            kinds, tensors = kinds + "L", list(it)
        elif isinstance(it, list):
            kinds, numbers = kinds + "I", [*numbers, len(it), *it]
        elif isinstance(it, str):
            kinds, text = kinds + "s", it
        elif it is None:
            kinds += "n"
        else:
            bits = struct.unpack("q", struct.pack("d", it))[0] if isinstance(it, float) else int(it)
            kinds, numbers = kinds + "i", [*numbers, bits]
    name, _, overload = name.partition(".")
    return "probe::aten", f"aten::{name}", overload, kinds, tensors, numbers, text, results


def views_and_copies(call):
    def run(*args, **options):
        return call(*aten(*args, **options))

    none = [None] * 4
    plain = array(2, 3, 4)
    repeated = numpy.lib.stride_tricks.as_strided(array(2, 1, 4), (2, 3, 4), (16, 0, 4))
    tensors = [plain, spaced(plain), plain.transpose(1, 2, 0), repeated, array(2, 0, 4), array()]
    for x in [*tensors, array(2, 3, 1, 4, dtype="int16"), array(3, 1, dtype="complex64")]:
        for axis in 0, 1, -1, 4:
            for at in 0, 1, -2, 9:
                run("select.int", x, axis, at)
                run("slice.Tensor", x, axis, Some(at), None, 2)
                run("slice.Tensor", x, axis, None, Some(at), 1)
                run("narrow", x, axis, at, 2)
                run("transpose.int", x, axis, at)
                run("flatten.using_ints", x, axis, at)
                run("roll", x, [at], [axis]) if x.size else None
            run("squeeze.dim", x, axis)
            run("unsqueeze", x, axis)
            run("flip", x, [axis, 2])
            run("cat", (x, x.copy()), axis) if x.flags.c_contiguous else None
        for sizes in [-1], [6, -1], [2, 12], [2, 3, 2, 2], [], [-1, -1], [5], [0, 7], [2, -1, 3, 4]:
            run("view", x, sizes)
            run("reshape", x, sizes)
            run("expand", x, sizes, False)
        for order in [2, 0, -2], [0, 0, 1], []:
            run("permute", x, order)
        for dtype in "int32", "uint8", "int64":
            run("view.dtype", x, DTYPES[dtype]) if x.size else None
        for layout in None, Some(0), Some(1), Some(2):
            run("clone", x, layout)
            run("zeros_like", x, *none, layout)
        run("contiguous", x, 0)
        run("contiguous", x, 2)
        run("t", x)
        run("squeeze", x)
        run("roll", x, [5], [])
        run("is_pinned", x, None, results="b")
        run("new_zeros", x, [2, 0, 3], *none)
        run("new_ones", x, [2], Some(DTYPES["int8"]), None, Some(0xFFFFFFFF), Some(False))
    for x in tensors[:3]:
        run("ones_like", x, *none, None)
        run("zero_", spaced(x))
        run("copy_", spaced(x), array(x.shape[-1], dtype="int8"), False)
        run("copy_", x.copy(), array(5), False)
        run("_to_copy", x, *none, False, None)
        for mode, widths in itertools.product(
            ["constant", "reflect", "replicate", "circular", "other"], [[1, 1], [0, 1, 1, 0], [1]]
        ):
            call(*aten("pad", x.copy(), widths, mode, None))
        run("pad", x.copy(), [-1, 2, 3, -1], "constant", Some(2.5))
    run("copy_", repeated, plain, False)
    run("as_strided", plain, [3, 2], [5, 1], Some(2))
    run("as_strided", plain, [30], [1], None)
    run("ones", [2, 3], *none)
    run("zeros", [2], *none)
    run("zeros", [-1], *none)
    for name, *args in [
        ("empty.memory_format", [0, 3], *none, None),
        ("empty_strided", [0, 3], [1, 5], *none),
        ("empty_like", array(0), *none, None),
        ("new_empty", plain, [0], *none),
    ]:
        run(name, *args)
    for count in 7, 0, 10**9:
        run("from_file", __file__, Some(False), Some(count), Some(DTYPES["uint8"]), *none[1:])
    for source, target in itertools.product(DTYPES, DTYPES):
        x = spaced(array(3, 5, dtype=source, scale=20))
        run("to.dtype_layout", x, Some(DTYPES[target]), *none[1:], False, False, None)
    run("to.dtype", array(3), DTYPES["float64"], False, True, None)


def computations(call):
    def run(*args, **options):
        return call(*aten(*args, **options))

    binary = ["mul.Tensor", "floor_divide", "remainder.Tensor"]
    binary += [f"{it}.Tensor" for it in ("eq", "ne", "lt", "le", "gt", "ge")]
    bitwise = [f"bitwise_{it}.Tensor" for it in ("and", "or", "left_shift", "right_shift")]
    for first, second, shape in itertools.product(DTYPES, DTYPES, [(3,), ()]):
        whole = array(*shape, dtype="uint8").astype(array(dtype=second).dtype)
        run("mul.Tensor", array(2, 3, dtype=first), whole)
    for dtype in "float32", "float64", "int64", "int8", "uint8":
        x, y = array(4, 5, dtype=dtype), array(5, dtype=dtype)
        for name in binary + bitwise:
            run(name, x, numpy.where(y == 0, 3, y))
            run(name, spaced(x), x[::-1].copy())
            run(name, x, array(3, dtype=dtype))
        run("abs", spaced(x))
        run("equal", x, spaced(x), results="b")
        run("equal", x, x + 1, results="b")

    with_nan = numpy.array([[1, numpy.nan, 0, 3], [2, -numpy.inf, 0, 5]], "float32")
    tensors = [array(3, 4, 5, dtype=it) for it in ("float32", "float16", "int32", "bool", "uint8")]
    for x in [*tensors, spaced(tensors[0]), with_nan, array(0, 3), array()]:
        for axes, keeps in itertools.product([[0], [-1, 0], [], [0, 0], [5]], [True, False]):
            run("amax", x, axes, keeps)
            run("all.dims", x, Some(axes), keeps)
            call(*aten("sum.dim_IntList", numpy.asarray(x.copy()), Some(axes), keeps, None))
        for axis in 0, -1, 5:
            run("sort.stable", x, Some(True), axis, True, results="TT")
            run("all.dim", x, axis, False)
            for indices in [2, 0, 2], [], [-1], [0]:
                run("index_select", x, axis, numpy.array(indices, "int64"))
            value, at = numpy.asarray(x.dtype.type(1)), numpy.array([-1, 0])
            run("index_fill_.int_Tensor", numpy.array(x), axis, at, value)
            run("repeat_interleave.self_int", x.copy(), 2, Some(axis), None)
            counts = numpy.array([2, 0, 1])
            run("repeat_interleave.self_Tensor", x.copy(), counts, Some(axis), None)
        run("all", x)
        run("sum", x, Some(DTYPES["float64"]))
        run("masked_select", x, numpy.asarray(x > 0))
        run("nonzero", x)
        run("median", x) if x.dtype != bool else None
    for x in array(3, 4), with_nan, array(2, 0):
        run("median.dim", x, 1, True, results="TT")
        run("sort", x, 1, False, results="TT")
    run("sum.IntList_out", array(2, 3), Some([0]), False, None, array(3, dtype="float64"))
    for counts, total in ([2, 0, 3], None), ([1, -1], None), ([2], Some(3)):
        run("repeat_interleave.Tensor", numpy.array(counts, "int32"), total)

    shapes = [(3,), (2, 3), (3, 4), (5, 2, 3), (5, 3, 2), (2, 1, 3, 4), (0, 3), (3, 0), ()]
    for a, b, dtype in itertools.product(shapes, shapes, ["float32", "int64"]):
        for name in "matmul", "mm", "bmm":
            run(name, spaced(array(*a, dtype=dtype)), array(*b, dtype=dtype))
    for dtype in "float64", "float16", "bfloat16", "int8":
        run("mm.out", *(array(*it, dtype=dtype) for it in [(2, 3), (3, 4), (2, 4)]))
    run("bmm.out", array(2, 2, 3), array(2, 3, 4), array(2, 2, 4))
    run("matmul", array(3), array(3, dtype="float64"))
    for name, start in ("mm", ()), ("bmm", (2,)):
        a, b = (array(*start, 3, 3, dtype="float16") for _ in range(2))
        wide = aten(name, a.astype("float32"), b.astype("float32"))
        call(*aten(f"{name}.dtype_out", a, b, 6, array(*start, 3, 3)), instead=wide)


def functions(call):
    def run(name, *args, instead=None):
        call("probe::function", name, *args, instead=instead)

    x, y, at = array(3, 4), array(4), numpy.array([2, 0])
    numbers = "float32 float64 float16 bfloat16 bool int8 int16 int32 int64 uint8 uint16 uint32"
    for name, value in itertools.product([*numbers.split(), "uint64"], [[2.75], [[300]], [1, 2]]):
        run(name, [numpy.array(value)])
    run("complex64", [numpy.array(1 + 2j, "complex64")])
    run("aten_narrow", [x], [1, -3, 2])
    run("aten_amax", [x], [1, 0])
    run("aten_pad", [x], [1, 2], 7.0, "constant")
    for other in y, array(3, 1, dtype="float64"), array(5):
        run("aten_subtract_Tensor", [spaced(x), other], [], 2.0)
    run("aten_subtract_Tensor", [at, at], [], 1.0)
    run("aten_new_zeros", [at], [2, 3])
    run("aten_full", [], [2, 3], 1.5)
    run("clone", [spaced(x)])
    run("as_strided", [x], [2, 2, 5, 1])
    run("_reinterpret_tensor", [x], [3, 2], 4.0)
    for dtype, value in itertools.product(DTYPES, [2.5, 300.0, 1e9]):
        run("aten_fill__Scalar", [spaced(array(2, 3, dtype=dtype))], [], value)
    for name in "zero_", "copy_", "tensor_copy_":
        run(name, [x.copy(), y])
    run("new_empty", [at], [2], 3.0)
    run("empty_strided", [], [2, 3, 1, 4], 3.0)
    for name in "blob", "blob_v2", "owned_blob", "undefined":
        run(name, [x], [2, 2, 1, 4])

    minus = "probe::function", "aten_subtract_Tensor", [x, y], [], -2.0
    run("aten_add_Tensor", [x, y], [], 2.0, instead=minus)
    strided = "probe::function", "empty_strided", [], [2, 3, 1, 4], 3.0
    run("aten_empty_strided", [], [2, 3, 1, 4], 3.0, instead=strided)
    run("aten_all", [x], instead=aten("all", x))
    run("aten_all_dim", [x > 0], [1, 1], instead=aten("all.dim", x > 0, 1, True))
    run("aten_all_dims", [x > 0], [0], instead=aten("all.dims", x > 0, Some([0]), False))
    run("aten_equal", [x, x], instead=aten("equal", x, x, results="b"))
    run("aten_expand", [y], [2, -1], instead=aten("expand", y, [2, -1], False))
    run("aten_nonzero", [y > 0], instead=aten("nonzero", y > 0))
    run("aten_median", [x], instead=aten("median", x))
    run("aten_median_dim", [x], [1, 0], instead=aten("median.dim", x, 1, False, results="TT"))
    run("aten_roll", [x], [3, 1], instead=aten("roll", x, [3], [1]))
    run("aten_slice_Tensor", [x], [1, 1, 2], instead=aten("slice.Tensor", x, 1, Some(1), None, 2))
    run("aten_repeat_interleave_Tensor", [at], instead=aten("repeat_interleave.Tensor", at, None))
    each = aten("repeat_interleave.self_Tensor", x[:2], at, Some(0), None)
    run("aten_repeat_interleave_self_Tensor", [x[:2], at], [0], instead=each)
    alike = aten("repeat_interleave.self_int", x, 2, Some(1), None)
    run("aten_repeat_interleave_self_int", [x], [2, 1], instead=alike)
    five = numpy.array(5, "float32")
    for name, more in ("Scalar", []), ("Tensor", [five]):
        as_tensor = aten("index_fill_.int_Tensor", x.copy(), 0, at, five)
        run(f"aten_index_fill__int_{name}", [x.copy(), at, *more], [0], 5.0, instead=as_tensor)

    for tensor in x, array(2, 1, dtype="int16"), array(1, 3):
        call("probe::describe", tensor)
    call("probe::miscellany")
    for limits in (0, 1000, 1), (-5, 9, 100), (3, 3, 1), (0, 10, 0):
        call("probe::total", *limits)
    source = Path(__file__).parents[2] / "crates/opdock-extensions/src/stand_in/constants.rs"
    text = source.read_text().split("with_dtypes! {")[1].split("\n}")[0]
    for family, names in re.findall(r'(?:"(\w+)" \{|\[)([^\]}]*)', text):
        for name in re.findall(r"(\w+) =", names):
            if name != "mtia" and family != "torch_tag_":
                call("probe::constant", (family or "aoti_torch_dtype_") + name)


def boxes(call):
    x = array(2, 3)
    call("probe::greet")
    call("probe::greet", "caf\xe9", "hi")
    call("probe::add_", spaced(x))
    call("probe::add_", x.copy(), array(3))
    call("probe::first_row", spaced(x))
    call("probe::doubled.by_name", x)
    for how in range(6):
        call("probe::fail", x, how)
