"""Packs with Hugging Face's `kernels`, with Dask, and on machines that have a GPU."""

import base64
import hashlib
import json
import os
import pickle
import platform
import shutil
import subprocess

import numpy
import pytest
from conftest import ROOT, command, versioned
from distributed import Client, LocalCluster

import opdock
import opdock.dask

HERE = f"{platform.machine()}-linux"
X = numpy.zeros(2, "float32")


def pack(source, folder, *options):
    done = command("pack", source, "-o", folder, *options)
    assert done.returncode == 0, done.stderr
    return folder


def cached_kernel(cache, variant, library, algorithm="sha256", **more):
    """Lays a kernel out as Hugging Face's cache does, with each file a link to a blob."""
    repository = cache / "kernels--someone--ops"
    folder = repository / "snapshots/0123abc/build" / variant
    folder.mkdir(parents=True)
    (repository / "blobs").mkdir(exist_ok=True)
    files = {"_ops_0123abc.abi3.so": library.read_bytes(), "__init__.py": b"raise SystemExit"}
    digests = {
        name: base64.b64encode(hashlib.new(algorithm, data).digest()).decode()
        for name, data in files.items()
    }
    metadata = {"id": "_their_ops_0123abc", "name": "their-ops", "version": 1, "license": "MIT"}
    metadata |= {"python-depends": [], "backend": {"type": "cpu"}} | more
    metadata["digest"] = {"algorithm": algorithm, "files": digests}
    for name, data in (files | {"metadata.json": json.dumps(metadata).encode()}).items():
        blob = repository / "blobs" / hashlib.sha256(data).hexdigest()
        blob.write_bytes(data)
        (folder / name).symlink_to(os.path.relpath(blob, folder))
    return folder.parents[1]


def test_our_packs_load_in_kernels(python, tmp_path):
    script = """
        import kernels, numpy, pathlib, sys
        for folder in sys.argv[1:]:
            print(kernels.get_local_kernel(pathlib.Path(folder)).shift(numpy.zeros(1, "float32")))
    """
    packs = [pack(versioned(f"-DADDS={it}"), tmp_path / str(it)) for it in (1, 2)]
    assert python(script, *packs, packs[0]).split() == ["[1.]", "[2.]", "[1.]"]
    # Python has left its cache in the pack.
    opdock.install(packs[0], name="after_kernels").uninstall()


@pytest.mark.parametrize(
    ("variant", "algorithm"),
    [("tvm-ffi01-cpu", "sha256"), ("tvm-ffi-0.1-cpu-cpython-3.9-abi3", "sha512")],
)
def test_their_kernels_load_from_their_cache(tmp_path, variant, algorithm):
    from kernels import Metadata

    library = opdock.build(ROOT / "tests/fixtures/add_one.c")
    snapshot = cached_kernel(tmp_path, f"{variant}-{HERE}", library, algorithm)
    (folder,) = (snapshot / "build").iterdir()
    assert Metadata.read_from_file(folder / "metadata.json").digest is not None
    plugin = opdock.install(snapshot)
    assert (plugin.name, plugin.function("add_one")(1)) == ("their_ops", 2)
    plugin.uninstall()
    assert command("inspect", pack(snapshot, tmp_path / "ours")).returncode == 0

    with (folder / "_ops_0123abc.abi3.so").open("ab") as blob:
        blob.write(b"\0")
    with pytest.raises(ValueError, match=r"abi3\.so does not match its digest"):
        opdock.install(snapshot)


def test_an_extension_of_pytorch_loads_from_either_kind(tmp_path, old_probe_path):
    snapshot = cached_kernel(tmp_path, f"torch-stable-abi210-cpu-{HERE}", old_probe_path)
    ours = pack(old_probe_path, tmp_path / "ours", "--name", "packed_probe")
    assert (ours / f"build/torch-stable-abi211-cpu-{HERE}").is_dir()
    numpy.save(tmp_path / "x.npy", X + 1)
    for folder in snapshot, ours:
        done = command("run", folder, "doubled_by_name", f"x=@{tmp_path}/x.npy")
        assert "[2.0,2.0]" in done.stdout, done.stderr


def test_the_best_variant_for_the_gpu(python, tmp_path, mock_driver, monkeypatch):
    for adds, cuda in enumerate([[], ["--cuda=12.4"], ["--cuda=12.8"], ["--cuda=13.1"]]):
        pack(versioned(f"-DADDS={adds}"), tmp_path / "ours", *cuda)
    backend = {"type": "cuda", "archs": ["3.5", "100.0+PTX"]}
    theirs = cached_kernel(tmp_path, f"tvm-ffi01-cu124-{HERE}", versioned(), backend=backend)
    script = """
        import numpy, opdock, sys
        try:
            print(opdock.install(sys.argv[1]).op("shift")(numpy.zeros(1, "float32")))
        except OSError as error:
            print(error)
    """
    monkeypatch.setenv("LD_LIBRARY_PATH", str(mock_driver))
    for driver, expected in [(13000, "[0.]"), (13020, "[3.]"), (12090, "[2.]"), (12060, "[1.]")]:
        monkeypatch.setenv("MOCK_CUDA_VERSION", str(driver))
        assert python(script, tmp_path / "ours") == expected
    assert "it is for compute capability 3.5, 100.0+PTX, and the GPU has" in python(script, theirs)


def test_another_processor_is_a_variant_and_a_wheel(tmp_path):
    if not shutil.which("aarch64-linux-gnu-gcc") and not os.environ.get("CI"):
        pytest.skip("it needs aarch64-linux-gnu-gcc")
    source, library = ROOT / "tests/fixtures/versioned.c", tmp_path / "arm.so"
    compiler = ["aarch64-linux-gnu-gcc", "-shared", "-fPIC", "-I", opdock.include_dir()]
    subprocess.run([*compiler, source, "-o", library], check=True)
    folder = pack(library, tmp_path / "pack")
    with pytest.raises(OSError, match="aarch64-linux: it is for aarch64 on linux"):
        opdock.install(folder)
    opdock.install(pack(source, folder), name="either").uninstall()
    wheels = command("pack", folder, "--wheel", "-o", tmp_path).stdout.split()
    assert [it.rpartition("_2_")[2] for it in wheels] == ["17_aarch64.whl", "5_x86_64.whl"]


def test_each_command_takes_a_pack_and_runs_no_compiler(tmp_path, monkeypatch):
    assert command("new", tmp_path / "demo", "--lang", "c").returncode == 0
    done = command("pack", tmp_path / "demo", "-o", tmp_path / "pack", "-DUNUSED", "--", "-O1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "false")
    report = json.loads(command("inspect", "pack", "--json", "--load").stdout)
    assert report["pack"] == {"sha256": done.stdout.strip(), "variants": [f"tvm-ffi01-cpu-{HERE}"]}
    for words, expected in [
        ("run pack add_one x=@demo/x.npy", "[2.0,3.0,4.0]"),
        ("call pack add_one @demo/x.npy out:float32:3", "[2.0,3.0,4.0]"),
        ("call pack add_one @demo/x.npy out:float32:3 --isolated", "[2.0,3.0,4.0]"),
        ("check pack", "demo.add_one"),
        ("bench pack add_one --backend cpu", "cpu"),
        ("bindgen pack", "add_one"),
    ]:
        done = command(*words.split())
        assert (done.returncode, expected in done.stdout) == (0, True), done.stderr
    assert len(opdock.check("pack")) == 1


def test_the_command_refuses(tmp_path, monkeypatch):
    source = shutil.copy(ROOT / "tests/fixtures/versioned.c", tmp_path)
    out = ["-o", tmp_path / "pack"]
    assert (
        "-march=native may work only" in command("pack", source, *out, "--", "-march=native").stderr
    )
    assert "a folder of its own" in command("pack", source, "-o", tmp_path).stderr
    assert "built already" in command("pack", versioned(), *out, "-DX").stderr
    monkeypatch.setenv("CFLAGS", "-O2 -march=native")
    assert "-march=native may work only" in command("pack", source, *out).stderr
    assert not out[1].exists()


def test_a_pack_travels_to_each_worker_once(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path / "cache"))
    packs = [pack(versioned(f"-DADDS={it}"), tmp_path / str(it)) for it in (1, 2)]
    size = sum(it.stat().st_size for it in packs[0].rglob("*.so"))
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=quiet,
        local_directory=str(tmp_path),
    )
    with cluster, Client(cluster) as client:
        client.run(opdock.metrics.enable)
        builds = []
        for folder in packs:
            plugin = opdock.install(folder, name="shipped", replace=True)
            shutil.rmtree(folder)
            builds.append(opdock.dask.register(client, plugin))
        assert len(pickle.dumps(builds[0].shift)) < 200 < size
        (first,) = client.scheduler_info()["workers"]
        cluster.scale(2)
        client.wait_for_workers(2)
        (later,) = set(client.scheduler_info()["workers"]) - {first}
        inputs = [X + it for it in range(10)]
        for worker, adds in (first, 1), (first, 2), (later, 2):
            tasks = client.map(builds[adds - 1].shift, inputs, workers=[worker], pure=False)
            assert [y[0] for y in client.gather(tasks)] == list(range(adds, adds + 10))
        with pytest.raises(RuntimeError, match="lacks the build"):
            client.submit(builds[0].shift, X, workers=[later]).result()
        names = [f"opdock_{it}_total" for it in ("installs", "upgrades", "op_calls")]
        counts = [client.run(opdock.metrics.total, it, workers=[first])[first] for it in names]
        assert counts == [1, 1, 20]
    plugin.uninstall()
