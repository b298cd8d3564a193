"""The command reads and writes the files of NumPy and of `safetensors`."""

import json
import resource
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors
from command_ops import plugin
from safetensors.numpy import save_file

NUMPY_DTYPES = ["bool", "float16", "float32", "float64", "complex64", "complex128"] + [
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
]
FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]


def little_memory():
    resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))


def write_safetensors(path, tensors, data):
    """For what the package cannot write. Each tensor is a dtype, a shape and a size in bytes."""
    header, end = {}, 0
    for name, (dtype, shape, size) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(end - len(data), 1)
        file.write(data)


def stored(path):
    return dict(safetensors.deserialize(path.read_bytes()))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_any_numeric_npy_arrives_and_is_saved_unchanged(cli, showcase, dtype):
    values = np.arange(24).reshape(2, 3, 4) * (1 + 2j if "complex" in dtype else 1)
    plain = values.astype(dtype)
    swapped = plain.astype(plain.dtype.newbyteorder(">"))
    arrays = [plain, swapped, np.asfortranarray(swapped), plain[:, :0], plain[1, 1, 1, ...]]
    for array, version in zip(arrays, [(1, 0), (2, 0), (3, 0), None, None], strict=True):
        with open(cli.folder / "x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        output = f"out:{dtype}:{'x'.join(map(str, array.shape))}:y.npy"
        assert cli("call", showcase, "copy_any", "@x.npy", output) == "null"
        saved = np.load(cli.folder / "y.npy")
        np.testing.assert_array_equal(saved, array.astype(dtype), strict=True)


def test_a_bad_npy_is_explained_within_little_memory(cli, showcase):
    def error(name):
        process = cli.start("call", showcase, "echo", f"@{name}", preexec_fn=little_memory)
        text = process.communicate()[1]
        assert process.returncode == 1 and len(text) < 1000, text
        return text

    np.save(cli.folder / "x.npy", np.zeros(100))
    whole = (cli.folder / "x.npy").read_bytes()
    for content, reason in [
        (whole[:-1], "800 bytes, but it has 799"),
        (whole[:20], "header is damaged or truncated"),
        (whole[:6] + b"\2" + whole[7:], "the limit is 65535"),
        (whole.replace(b"(100,)", b"(1 0,)"), "header is damaged"),
        (whole.replace(b"(100,), }      ", b"(100000000,), }"), "it is truncated"),
        (whole[:8] + b"\0\x80" + b"(" * 0x8000, "header is damaged"),
        (b"", "it is empty"),
        (b"1,2,3\n", "not a .npy file"),
    ]:
        (cli.folder / "bad.npy").write_bytes(content)
        assert reason in error("bad.npy")
    records = np.dtype("f4")
    for _ in range(20):
        records = np.dtype([("a", records)])
    for dtype, reason in [
        ("U1", "'<U1'"),
        (records, "records"),
        (np.longdouble, "longdouble"),
        (np.clongdouble, "longdouble"),
        (ml_dtypes.bfloat16, "safetensors"),
        (ml_dtypes.float8_e4m3fn, "safetensors"),
        (ml_dtypes.float8_e5m2, "safetensors"),
    ]:
        np.save(cli.folder / "bad.npy", np.zeros(1, dtype))
        assert reason in error("bad.npy")
    assert "cannot read absent.npy" in error("absent.npy")
    assert "takes no KEY" in error("x.npy:w")


def test_a_schema_says_what_a_file_leaves_open(cli):
    np.save(cli.folder / "x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    ops = plugin(cli, "copy", "half(x: T[N]) -> (y: T[N]) where T: float32 | bfloat16")
    assert cli("run", ops, "half", "x=@x.npy") == '{"y":[1.5,-2.0]}'

    write_safetensors(cli.folder / "x.safetensors", {"y": ("F4", [2, 4], 4)}, b"1234")
    ops = plugin(cli, "copy", "pairs(x: float4_e2m1fnx2[2, 2]) -> (y: float4_e2m1fnx2[2, 2])")
    cli("run", ops, "pairs", "x=@x.safetensors", "--out", "new/y.safetensors")
    assert stored(cli.folder / "new/y.safetensors") == stored(cli.folder / "x.safetensors")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64_from", [0, zipfile.ZIP64_LIMIT])
def test_npz(cli, showcase, monkeypatch, save, zip64_from):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
    w = np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))
    save(cli.folder / "a:b.npz", np.array([True]), words=np.array(["a"]), **{"é/0:w.npz:": w})
    assert cli("call", showcase, "echo", "@a:b.npz:é/0:w.npz:") == "[[0,1,2],[3,4,5]]"
    assert cli("call", showcase, "echo", "@a:b.npz:arr_0") == "[true]"
    assert "`arr_0`, `words`" in cli.fails("call", showcase, "echo", "@a:b.npz")


def test_a_damaged_npz_is_refused(cli, showcase):
    path = cli.folder / "x.npz"
    np.savez(path, np.frombuffer(b"abc", "u1"))
    assert cli("call", showcase, "echo", "@x.npz") == "[97,98,99]"
    whole = path.read_bytes()
    for content, reason in [(whole.replace(b"abc", b"abd"), "checksum"), (whole[:-30], "whole")]:
        path.write_bytes(content)
        assert reason in cli.fails("call", showcase, "echo", "@x.npz")


def test_every_dtype_of_safetensors_is_read_and_written(cli, showcase):
    names = [name for name in NUMPY_DTYPES if name != "complex128"] + ["bfloat16", *FLOAT8]
    save_file(
        {it: np.arange(6).reshape(2, 3).astype(it) for it in names}, cli.folder / "x.safetensors"
    )
    narrow = {
        "float4_e2m1fn": ("F4", [2, 2], 2),
        "float6_e2m3fn": ("F6_E2M3", [2, 2], 3),
        "float6_e3m2fn": ("F6_E3M2", [2, 2], 3),
    }
    write_safetensors(cli.folder / "narrow.safetensors", narrow, b"12345678")
    expected = {}
    for file in ["x.safetensors", "narrow.safetensors"]:
        for name, tensor in stored(cli.folder / file).items():
            output = f"out:{name}:{'x'.join(map(str, tensor['shape']))}:y.safetensors:{name}"
            cli("call", showcase, "copy_any", f"@{file}:{name}", output)
            expected[name] = tensor
    assert len(expected) == 22 and stored(cli.folder / "y.safetensors") == expected


def test_one_tensor_of_a_huge_file_is_read_alone(cli, showcase):
    tensors = {"huge": ("U8", [10 << 30], 10 << 30), "new": ("F3", [8], 3), "w": ("U8", [2], 2)}
    write_safetensors(cli.folder / "m.safetensors", tensors, b"\1\2")
    for key, expected in [("w", "[1,2]"), ("huge", "MemoryError"), ("new", "F3 is not supported")]:
        arguments = ["call", showcase, "echo", f"@m.safetensors:{key}"]
        assert expected in "".join(cli.start(*arguments, preexec_fn=little_memory).communicate())
    (cli.folder / "m.safetensors").unlink()


def test_a_bad_safetensors_file_is_explained(cli, showcase):
    path = cli.folder / "m.safetensors"
    save_file({"w": np.int8([1, 2])}, path)
    whole = path.read_bytes()
    for content, reason in [
        (whole[:-1], "2 bytes, but it has 1"),
        (whole[:20], "header claims"),
        (whole.replace(b"[2]", b"[3]"), "not int8 of shape [3]"),
        (whole.replace(b"[0,2]", b"[1,2]"), "does not start"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        path.write_bytes(content)
        assert reason in cli.fails("call", showcase, "echo", "@m.safetensors")


def test_shards_are_found_beside_the_link_to_their_index(cli, showcase):
    shards = {"a": "1.safetensors", "b": "absent.safetensors", "c": "1.safetensors"}
    blob = cli.write("blobs/index", "\ufeff" + json.dumps({"metadata": {}, "weight_map": shards}))
    (cli.folder / "model").mkdir()
    (cli.folder / "model/m.safetensors.index.json").symlink_to(blob)
    save_file({"a": np.int8([1, 2])}, cli.folder / "model/1.safetensors")
    index = "@model/m.safetensors.index.json"
    assert cli("call", showcase, "echo", f"{index}:a") == "[1,2]"
    for key, reason in [
        (":b", "its shard model/absent.safetensors: No such file"),
        (":c", "its shard model/1.safetensors: it has no tensor `c`"),
        (":d", "it has `a`, `b`, `c`"),
        ("", "it has 3 tensors"),
    ]:
        assert reason in cli.fails("call", showcase, "echo", index + key)
    blob.write_text("{}")
    assert "missing field `weight_map`" in cli.fails("call", showcase, "echo", f"{index}:a")
