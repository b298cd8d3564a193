"""An extension of PyTorch is loaded, installed, inspected and checked like any library."""

import json
import re
import textwrap

import numpy
import pytest
from conftest import ROOT, build_extension, command
from test_docs import examples

import opdock

START = "import os, sys, numpy, opdock\n"


@pytest.fixture
def stand_in(python, monkeypatch):
    monkeypatch.setenv("OPDOCK_TORCH", "opdock")
    return lambda script, *arguments: python(START + textwrap.dedent(script), *arguments)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory, torchvision_path):
    folder = tmp_path_factory.mktemp("vision")
    (folder / "_C_stable.so").symlink_to(torchvision_path)
    for name in "torchvision.toml", "cases.py":
        (folder / name).write_text((ROOT / "examples/torchvision" / name).read_text())
    return folder / "torchvision.toml"


@pytest.fixture(scope="module")
def probe(probe_path):
    """It runs beside the real PyTorch."""
    plugin = opdock.install(probe_path)
    yield plugin
    plugin.uninstall()


def test_every_type_goes_there_and_back(stand_in, probe_path, old_probe_path, monkeypatch):
    script = """
        x = numpy.ones(2)
        for path in sys.argv[1:]:
            echo = opdock.load(path)["probe::echo"]
            for more in [(None, [], None, []), (-3, [[1], [], [2, 3]], [0.5], [None, x])]:
                given = 1 << 40, 0.1, True, "bfloat16", "jagged", "channels_last", "cpu:0", *more
                print(*map(str, echo(*given)))
    """
    start = f"{1 << 40} 0.1 True bfloat16 jagged channels_last cpu:0"
    expected = [
        f"{start} None () None ()",
        f"{start} -3 ((1,), (), (2, 3)) (0.5,) (None, array([1., 1.]))",
    ]
    assert stand_in(script, probe_path, old_probe_path).splitlines() == expected * 2
    monkeypatch.delenv("OPDOCK_TORCH")
    assert stand_in(script, probe_path, old_probe_path).splitlines() == expected * 2


def test_a_written_tensor_is_mut(probe):
    add = probe.op("add_")
    assert add.schema == "add_(mut target: Tensor, state_: Tensor?, factor: float = 1.0) -> ()"
    x = numpy.arange(4, dtype="float32")
    assert add(x[::-2], factor=2) is None
    assert x.tolist() == [0, 3, 2, 5]
    x.flags.writeable = False
    for function in add, probe.function("probe::add_"):
        with pytest.raises(ValueError, match="read-only"):
            function(x)


def test_a_manifest_must_say_what_is_written(probe_path, tmp_path):
    schema = "add(target: T[N], state_: T[N]?, factor: float) -> ()"
    text = f"format = 1\nname = 'lying'\nversion = '1.0.0'\nlibrary = '{probe_path}'\n"
    (tmp_path / "m.toml").write_text(
        f"{text}[[op]]\nschema = '{schema}'\nkernels.cpu = 'probe::add_'"
    )
    with pytest.raises(TypeError, match="writes `target`: mark that `mut`"):
        opdock.install(tmp_path / "m.toml")


def test_a_function_may_return_a_view_and_an_op_never_does(probe):
    x = numpy.ones((2, 3), "float32")
    assert numpy.shares_memory(probe.function("probe::first_row")(x), x)
    assert not numpy.shares_memory(probe.op("first_row")(x), x)
    with pytest.raises(TypeError, match="`output` must be a tensor"):
        probe.op("first_row")(x, 1)
    x.flags.writeable = False
    assert not probe.function("probe::first_row")(x).flags.writeable


def test_what_is_lacking_is_named(stand_in, probe_path):
    script = """
        probe, x = opdock.load(sys.argv[1]), numpy.ones(1, "float32")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        for name, *args in [
            ("function", "lacking", [x]), ("aten", "aten::erf", "", "T", [x], [], "", "T"),
            ("aten", "other::f", "g", "", [], [], "", ""), ("scaled", x, 2), ("places", x),
            ("aten", "aten::abs", "", "T", [x.astype("complex64")], [], "", "T"), ("check_cuda", 2),
        ]:
            try:
                probe[f"probe::{name}"](*args)
            except Exception as error:
                print(str(error).splitlines()[0])
        print(probe["probe::newer"](x))
    """
    expected = [
        "`aoti_torch_scatter_out`, which opdock's stand-in for PyTorch lacks",
        "lacks the operator `aten::erf`",
        "no extension has defined the operator `other::f.g`",
        "`factor`: opdock cannot pass a `Scalar`",
        "no kernel for cpu:0, only for cuda",
        "moves complex64, but neither converts it nor computes with it",
        "CUDA error: code 2",
        "(1, 0, -5, 1, -5, 1, 0, 0, 0, 19, 0)",
    ]
    lines = stand_in(script, probe_path).splitlines()
    for part, line in zip(expected, lines, strict=True):
        assert part in line


def test_calls_leave_memory_flat(stand_in, torchvision_path, probe_path):
    script = """
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        nms, probe = opdock.install(sys.argv[1]).op("nms"), opdock.load(sys.argv[2])
        boxes, scores = numpy.random.rand(5, 4), numpy.random.rand(5)
        others = 1, 0.1, True, "int8", "strided", "channels_last", "cpu", 3, [[1]], [0.5]
        calls = [(nms, boxes, scores, 0.5), (probe["probe::echo"], *others, [boxes])]
        wrong = [(nms, scores, scores, 0.5), (probe["probe::echo"], *others, [boxes, 1])]
        wrong += [(probe["probe::fail"], boxes, 4)]

        def measure(count):
            for _ in range(count):
                for function, *args in calls:
                    function(*args)
                for function, *args in wrong:
                    try:
                        function(*args)
                    except (RuntimeError, TypeError):
                        continue
                    raise AssertionError(function)
            return int(open("/proc/self/statm").read().split()[1]), sys.getrefcount(boxes)

        before, after = measure(2_000), measure(100_000)
        print(after[0] - before[0], after[1] - before[1])
    """
    pages, references = map(int, stand_in(script, torchvision_path, probe_path).split())
    # The smallest leak at each call would take 780 pages.
    assert (pages < 100, references) == (True, 0)


def test_the_manual(stand_in, manifest, monkeypatch):
    script, promised = examples((ROOT / "docs/extensions.md").read_text())
    monkeypatch.chdir(manifest.parent)
    assert stand_in(script).splitlines() == promised


def test_the_manuals_extension(python, tmp_path):
    (source,) = re.findall(
        r"```cpp\n(.*?)```", (ROOT / "docs/extensions.md").read_text(), re.DOTALL
    )
    (tmp_path / "mine.cc").write_text(source)
    library = build_extension(tmp_path / "mine.cc", "-DTORCH_TARGET_VERSION=0x020a000000000000")
    script = """
        import torch
        torch.ops.load_library(sys.argv[1])
        for flipped in torch.ops.mine.flipped, opdock.install(sys.argv[1]).op("flipped"):
            print(*flipped(torch.ones(1, 2)).shape)
    """
    assert python(START + textwrap.dedent(script), library) == "2 1\n2 1"


def test_gradients_in_every_framework(manifest):
    import jax
    import torch

    import opdock.jax

    random = numpy.random.default_rng(0)
    image = random.normal(size=(2, 3, 6, 7)).astype("float32")
    rois = numpy.array([[1, 0.5, 1, 4, 5], [0, 2, 2, 6, 4]], "float32")
    settings = {"spatial_scale": 0.9, "pooled_height": 2, "pooled_width": 3}
    plugin = opdock.install(manifest)
    in_jax, in_torch = (
        opdock.jax.register(plugin),
        opdock.torch.register(plugin, namespace="vision"),
    )
    pooled = plugin.op("roi_align")(image, rois, **settings)
    direct = plugin.function("torchvision::_roi_align_backward")
    expected = direct(2 * pooled, rois, *settings.values(), *image.shape, -1, False)

    def loss(image):
        return (in_jax.roi_align(image, rois, **settings) ** 2).sum()

    numpy.testing.assert_array_equal(jax.jit(jax.grad(loss))(image), expected)
    leaf = torch.tensor(image, requires_grad=True)
    in_torch.roi_align(leaf, torch.tensor(rois), **settings).square().sum().backward()
    numpy.testing.assert_array_equal(leaf.grad, expected)
    boxes, scores = numpy.repeat(rois[:, 1:], 2, 0), numpy.arange(4, dtype="float32")
    with jax.enable_x64():
        keep, count = jax.jit(lambda *args: in_jax.nms(*args, iou_threshold=0.5))(boxes, scores)
        assert keep[:count].tolist() == [3, 1]
    assert in_torch.nms(torch.tensor(boxes), torch.tensor(scores), 0.5).tolist() == [3, 1]
    plugin.uninstall()


def test_a_framework_needs_shapes(probe):
    import opdock.jax

    with pytest.warns(UserWarning, match="is left out: the inputs do not determine .* manifest"):
        assert set(vars(opdock.jax.register(probe))) >= {"add_", "fail"}


def test_isolated(probe_path, manifest):
    plugin, x = opdock.install(probe_path, name="apart", isolated=True), numpy.ones((2, 2))
    with pytest.raises(RuntimeError, match="apart.fail crashed in its worker with SIGSEGV"):
        plugin.op("fail")(x, 6)
    plugin.op("add_")(x[0])
    assert plugin.op("doubled_by_name")(x).tolist() == [[4, 4], [2, 2]]
    plugin.uninstall()
    plugin = opdock.install(manifest, name="apart", isolated=True)
    assert plugin.op("nms")(numpy.array([[0.0, 0, 1, 1]] * 2), x[:, 0], 0.5).tolist() == [0]
    plugin.uninstall()


def test_the_checker(manifest, probe_path, tmp_path):
    reports = opdock.check(manifest, cases=manifest.with_name("cases.py"))
    assert len(reports) == 5
    text = f"format = 1\nname = 'faulty'\nversion = '1.0.0'\nlibrary = '{probe_path}'\n"
    op = "[[op]]\nschema = 'f(x: float32[N]) -> (y: float32[N])'\nkernels.cpu = 'probe::unwritten'"
    (tmp_path / "m.toml").write_text(text + op)
    with pytest.raises(opdock.CheckError, match="output left unwritten"):
        opdock.check(tmp_path / "m.toml")
    (tmp_path / "m.toml").write_text(text + op.replace("y: float32", "y: float64"))
    with pytest.raises(opdock.CheckError, match="schema contradicted"):
        opdock.check(tmp_path / "m.toml")


@pytest.mark.parametrize("first", ["opdock", "torch"])
def test_pytorch_can_load_the_same_file_before_or_after(python, old_probe_path, first):
    script = """
        steps = {"opdock": "ours = opdock.load(sys.argv[1])",
                 "torch": "import torch; torch.ops.load_library(sys.argv[1])"}
        exec(steps.pop(sys.argv[2]))
        exec(steps.popitem()[1])
        x = torch.ones(2)
        print(ours["probe::doubled.by_name"](x), torch.ops.probe.doubled.by_name(x))
    """
    script = START + textwrap.dedent(script)
    assert python(script, old_probe_path, first) == "tensor([2., 2.]) tensor([2., 2.])"


def test_pytorch_says_why_it_cannot_follow_the_stand_in(stand_in, old_probe_path):
    script = """
        opdock.load(sys.argv[1])
        try:
            import torch
        except ImportError as error:
            print(error)
    """
    assert "import torch before loading the extension" in stand_in(script, old_probe_path)


def test_a_load_that_fails_leaves_nothing():
    twice = build_extension(ROOT / "python/tests/extension.cc", "-DOLD", "-DTWICE")
    for _ in range(2):
        with pytest.raises(ValueError, match="defines the operator `probe::keep` twice"):
            opdock.install(twice, name="twice")
    assert "twice" not in [it.name for it in opdock.plugins()]


def test_the_command(torchvision_path, probe_path, tmp_path):
    numpy.save(tmp_path / "boxes.npy", [[0.0, 0, 4, 4], [0, 0, 4, 5], [4, 4, 7, 7]])
    numpy.save(tmp_path / "scores.npy", [0.8, 0.7, 0.9])
    files = [f"@{tmp_path}/{name}.npy" for name in ("boxes", "scores")]
    assert command("call", torchvision_path, "torchvision::nms", *files, 0.4).stdout == "[2,0]\n"
    named = [f"dets={files[0]}", f"scores={files[1]}", "iou_threshold=0.4"]
    assert command("run", torchvision_path, "nms", *named, "--out", tmp_path).returncode == 0
    assert numpy.load(tmp_path / "output.npy").tolist() == [2, 0]
    assert "give --cases" in command("bench", torchvision_path, "nms").stderr
    assert "hello\n" in command("call", probe_path, "probe::warn", "hello").stderr

    assert "an extension on PyTorch's stable ABI" in command("inspect", torchvision_path).stdout
    for library in torchvision_path, torchvision_path.with_name("image_stable.so"):
        report = json.loads(command("inspect", library, "--json", "--load").stdout)
        needs = report["pytorch"]["functions"] + report["pytorch"]["operators"]
        assert report["loadable"] and all(it["available"] for it in needs)
        assert {"torch_call_dispatcher", "aten::permute"} < {it["name"] for it in needs}
    assert "image::decode_png" in [it["name"] for it in report["functions"]]
    assert "image.decode_png" in [it["name"] for it in report["ops"]]
    assert "aoti_torch_scatter_out (MISSING)" in command("inspect", probe_path).stdout


def test_an_image_goes_through_a_png_file(stand_in, torchvision_path, tmp_path):
    script = """
        ops = opdock.install(sys.argv[1]) and opdock.ops.image
        image = numpy.arange(60, dtype="uint8").reshape(3, 4, 5)
        ops.write_file(sys.argv[2], ops.encode_png(image, 6))
        print(numpy.array_equal(ops.decode_png(ops.read_file(sys.argv[2]), 0), image))
    """
    library = torchvision_path.with_name("image_stable.so")
    assert stand_in(script, library, tmp_path / "image.png") == "True"


def test_a_missing_runtime_of_cuda_is_named(torchvision_path, tmp_path):
    (tmp_path / "alone.so").write_bytes(torchvision_path.read_bytes())
    done = command("call", tmp_path / "alone.so", "torchvision::_cuda_version")
    assert "missing library: libcudart.so.13" in done.stderr
    assert "nvidia-cuda-runtime" in done.stderr


def test_the_cxx_abi_is_refused():
    # This stands for `TORCH_LIBRARY`, whose real headers take a minute to compile.
    source = """
        namespace torch { struct Library { void reset(); }; }
        void f(torch::Library& it) { it.reset(); }
    """
    library = opdock.build_source(source, "c++")
    with pytest.raises(OSError, match=r"(?s)C\+\+ ABI.*Library::reset.*STABLE_TORCH_LIBRARY"):
        opdock.load(library)
    assert "C++ ABI" in command("inspect", library).stdout
