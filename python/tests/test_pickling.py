"""Modules, functions, plugins and ops in other processes."""

import hashlib
import multiprocessing
import operator
import os
import pickle
import platform
import shutil
import subprocess
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy
import pytest
from conftest import ROOT
from distributed import Client, LocalCluster

import opdock

X = numpy.array([-3, 0.5, 3], "float32")
CLAMPED = [-1, 0.5, 1]
ANSWER = "#include <opdock.h>\nOPDOCK_EXPORT(answer) { *result = opdock_int(%d); return 0; }"
MANIFEST = """
format = 1
name = "beside"
version = "1.0.0"
library = "../lib/clamp.so"
[[op]]
schema = "limit(x: float32[N], low: float = 0.0, high: float = 2.0) -> (y: float32[N])"
kernels = { cpu = "clamp" }
"""


@pytest.fixture(autouse=True)
def received(tmp_path, monkeypatch, clamp_path):
    """Where this test's workers put the files that they receive."""
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/received-v1"


@pytest.fixture
def travelling(tmp_path, clamp_path):
    """A plugin whose file the test may change."""
    plugin = opdock.install(shutil.copy(clamp_path, tmp_path / "clamp.so"), name="travelling")
    yield plugin
    opdock.uninstall("travelling")


@pytest.fixture
def elsewhere(python, tmp_path):
    """Unpickles `it` in a new process, and gives what an expression prints, or the refusal."""

    def run(data, expression="it"):
        (tmp_path / "task").write_bytes(data)
        script = f"""
            import numpy, pathlib, pickle, sys
            x = numpy.array({X.tolist()}, "float32")
            try:
                it = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
                print({expression})
            except pickle.UnpicklingError as error:
                print(error)
        """
        return python(script, tmp_path / "task")

    return run


def replace(path, source):
    os.replace(shutil.copy(source, f"{path}.new"), path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(method, travelling, received):
    module = opdock.load(opdock.build_source(ANSWER % 42))
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        results = pool.map(travelling.op("clamp"), [X, -X, X])
        assert [y.tolist() for y in results] == [CLAMPED, [1, -0.5, -1], CLAMPED]
        assert pool.submit(module.answer).result() == 42
        assert pool.submit(operator.methodcaller("answer"), module).result() == 42
        returned = pool.submit(operator.methodcaller("op", "clamp"), travelling).result()
        assert returned(X).tolist() == CLAMPED
    assert not received.exists()


def test_dask_workers_that_cannot_see_the_file(travelling, received, tmp_path):
    clamp, original = travelling.op("clamp"), travelling.path
    original.unlink()
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path),
    )
    with cluster, Client(cluster) as client:
        seen = client.run(os.path.exists, original)
        assert list(seen.values()) == [False, False]
        tasks = [client.submit(clamp, X, high=2.0, workers=[w], pure=False) for w in [*seen] * 4]
        assert [y.tolist() for y in client.gather(tasks)] == [[-1, 0.5, 2]] * 8
        for path in client.run(lambda: opdock.plugin("travelling").path).values():
            assert path.is_relative_to(received)
    assert received.stat().st_mode & 0o777 == 0o700


def test_a_manifest_travels_with_its_library(tmp_path, clamp_path, elsewhere):
    home = tmp_path / "home"
    for folder in ["lib", "share"]:
        (home / folder).mkdir(parents=True)
    shutil.copy(clamp_path, home / "lib/clamp.so")
    (home / "share/beside.toml").write_text(MANIFEST)
    plugin = opdock.install(home / "share/beside.toml")
    data = pickle.dumps(plugin.op("limit"))
    plugin.uninstall()
    shutil.rmtree(home)
    assert elsewhere(data, "it(x).tolist()") == "[0.0, 0.5, 2.0]"


def test_a_worker_never_runs_another_file_of_the_same_name(tmp_path, monkeypatch, elsewhere):
    path = shutil.copy(opdock.build_source(ANSWER % 1), tmp_path / "answer.so")
    answer = opdock.load(path).answer
    answer.release_gil = False
    with_file = pickle.dumps(answer)
    monkeypatch.setenv("OPDOCK_PICKLE_LIMIT", "0")
    by_path = pickle.dumps(answer)
    assert len(by_path) < 1000 < len(with_file)
    assert elsewhere(by_path, "it(), it.release_gil") == "1 False"

    replace(path, opdock.build_source(ANSWER % 2))
    assert elsewhere(with_file, "it()") == "1"
    assert f"{path} has SHA-256" in elsewhere(by_path)
    monkeypatch.delenv("OPDOCK_PICKLE_LIMIT")
    assert opdock.load(path).answer() == 2
    assert elsewhere(pickle.dumps(answer), "it()") == "1"


def test_a_module_whose_file_went_before_it_was_first_pickled_is_refused(tmp_path):
    path = Path(shutil.copy(opdock.build_source(ANSWER % 4), tmp_path / "answer.so"))
    module = opdock.load(path)
    replace(path, opdock.build_source(ANSWER % 5))
    with pytest.raises(pickle.PicklingError, match="replaced since it was loaded"):
        pickle.dumps(module)
    path.unlink()
    with pytest.raises(pickle.PicklingError, match="deleted since it was loaded"):
        pickle.dumps(module)


def test_a_plugin_travels_as_it_was_installed(tmp_path, clamp_path, elsewhere):
    link, manifest = tmp_path / "current.so", tmp_path / "BESIDE.TOML"
    link.symlink_to(clamp_path)
    manifest.write_text(MANIFEST.replace("../lib/clamp.so", str(link)))
    plugin = opdock.install(manifest)
    manifest.write_text(MANIFEST.replace("2.0", "9.0"))
    link.unlink()
    link.symlink_to(opdock.build_source(ANSWER % 6))
    data = pickle.dumps(plugin.op("limit"))
    plugin.uninstall()
    # The worker sends it on, and gets it back.
    again = "pickle.loads(pickle.dumps(it))(x).tolist()"
    assert elsewhere(data, again) == "[0.0, 0.5, 2.0]"


def test_a_worker_may_lack_the_senders_instruction_set(
    tmp_path, clamp_path, monkeypatch, elsewhere
):
    fast = tmp_path / "fast.so"
    fast.write_bytes(clamp_path.read_bytes() + b"another build")
    kernels = f'cpu = "clamp", "cpu:float32:avx2" = {{ library = "{fast}", function = "clamp" }}'
    manifest = MANIFEST.replace("../lib/clamp.so", str(clamp_path)).replace(
        'cpu = "clamp"', kernels
    )
    (tmp_path / "beside.toml").write_text(manifest)
    plugin = opdock.install(tmp_path / "beside.toml")
    data = pickle.dumps(plugin.op("limit"))
    plugin.uninstall()
    monkeypatch.setenv("OPDOCK_CPU", "baseline")
    assert elsewhere(data, "it(x).tolist()") == "[0.0, 0.5, 2.0]"


def test_an_op_of_an_earlier_build_is_refused(travelling):
    earlier = travelling.op("clamp")
    travelling.reload()
    with pytest.raises(pickle.PicklingError, match="earlier build of `travelling`"):
        pickle.dumps(earlier)
    assert pickle.loads(pickle.dumps(travelling.op("clamp")))(X).tolist() == CLAMPED


def test_ops_in_one_pickle_share_their_files_and_leave_nothing_behind(nn):
    size = nn.path.stat().st_size
    tracemalloc.start()
    assert size < len(pickle.dumps(nn.ops)) < size + 4096
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < size / 10


@pytest.mark.parametrize("run_path", ["$ORIGIN", "absolute"])
def test_a_worker_runs_the_senders_support_library_or_refuses(tmp_path, elsewhere, run_path):
    name, folder = f"travel{len(run_path)}", tmp_path / "home"
    folder.mkdir()

    def compile_(text, output, *flags):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-I{opdock.include_dir()}", *flags]
        subprocess.run([*command, "-o", folder / output], input=text, text=True, check=True)

    compile_("int help(void) { return 1; }", f"lib{name}.so")
    link = [f"-L{folder}", f"-l{name}", f"-Wl,-rpath,{run_path.replace('absolute', str(folder))}"]
    compile_("int help(void);\n" + ANSWER.replace("%d", "help()"), "user.so", *link)
    plugin = opdock.install(folder / "user.so", name=name)
    compile_("int help(void) { return 2; }", f"lib{name}.so")
    data = pickle.dumps(plugin.function("answer"))
    plugin.uninstall()
    answer = elsewhere(data, "it()")
    assert answer == "1" if run_path == "$ORIGIN" else f"another build of lib{name}.so" in answer


def test_a_global_function_of_another_build_is_refused(tmp_path, python):
    source = Path(__file__).parents[2] / "tests/fixtures/loading/plugin.c"
    script = """
        import opdock, pathlib, pickle, sys
        opdock.load(opdock.build(sys.argv[1], flags=['-DPREFIX="sent"', sys.argv[2]]))
        task = pathlib.Path(sys.argv[3])
        if not task.exists():
            task.write_bytes(pickle.dumps(opdock.get_function("sent.version")))
        try:
            print(pickle.loads(task.read_bytes())())
        except pickle.UnpicklingError as error:
            print(error)
    """
    sent, other = (python(script, source, f"-DVERSION={n}", tmp_path / "task") for n in (1, 2))
    assert sent == "1" and "registered here by another build" in other


def test_a_global_function_that_has_been_replaced_is_refused():
    opdock.register("pickled.earlier")(lambda: 1)
    earlier = opdock.get_function("pickled.earlier")
    opdock.register("pickled.earlier", replace=True)(lambda: 2)
    with pytest.raises(pickle.PicklingError, match="another function by now"):
        pickle.dumps(earlier)


def test_a_library_that_the_worker_has_loaded_is_not_loaded_again(python, showcase_path, tmp_path):
    # This one registers global functions, so a second copy would clash with the first.
    script = """
        import opdock, pathlib, pickle, sys
        module, task = opdock.load(sys.argv[1]), pathlib.Path(sys.argv[2])
        if task.exists():
            print(pickle.loads(task.read_bytes())(6))
        else:
            task.write_bytes(pickle.dumps(module.halve))
    """
    assert [python(script, showcase_path, tmp_path / "task") for _ in range(2)] == ["", "3"]


def test_a_damaged_library_is_refused(travelling, elsewhere):
    data = pickle.dumps(travelling).replace(b"Limits each", b"Limits EACH")
    travelling.path.unlink()
    assert "does not have its SHA-256" in elsewhere(data)


def test_a_folder_that_others_can_use_is_refused(travelling, received, elsewhere):
    data = pickle.dumps(travelling)
    travelling.path.unlink()
    received.mkdir(parents=True)
    received.chmod(0o777)
    assert "is not private to you" in elsewhere(data)
    assert not list(received.iterdir())


def test_another_build_under_the_same_name_is_refused(travelling):
    data = pickle.dumps(travelling.op("clamp"))
    travelling.uninstall()
    other = opdock.install(opdock.build_source(ANSWER % 3), name="travelling")
    with pytest.raises(pickle.UnpicklingError, match="another build of the plugin `travelling`"):
        pickle.loads(data)
    other.uninstall()
    assert pickle.loads(data)(X).tolist() == CLAMPED


def test_a_global_function_goes_by_name(elsewhere):
    data = pickle.dumps(opdock.get_function("ffi.Array"))
    assert elsewhere(data, "list(it(1, 2))") == "[1, 2]"


def test_a_stored_pickle_of_each_kind_loads(clamp_path, elsewhere):
    """Protocol 0 is text, so the fixture has gaps for the library that is built here."""
    stored = Path(__file__).with_name("format-1.pickle").read_text()
    sha256 = hashlib.sha256(clamp_path.read_bytes()).hexdigest()
    data = stored.format(path=clamp_path, sha256=sha256).encode()
    uses = "it[0](7), it[1].__name__, it[1].release_gil, it[2].name, it[2](x).tolist()"
    assert elsewhere(data, uses) == "(7,) clamp False stored.clamp [-1.0, 0.5, 1.0]"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the library in it is for x86-64")
def test_a_pickle_that_the_release_made_runs_its_own_library(elsewhere):
    """0.1.0 pickled the plugin of examples/nn/clamp.c, its op, its module and its function."""
    data = (ROOT / "tests/released/clamp-x86_64.pickle").read_bytes()
    uses = "it[0].name, it[1](x).tolist(), it[3].__name__, it[2].clamp.__name__"
    assert elsewhere(data, uses) == "small [-1.0, 0.5, 1.0] clamp clamp"


def test_a_later_format_is_refused():
    class Later:
        def __reduce__(self):
            return opdock._pickling.restore, (3, "module")

    with pytest.raises(pickle.UnpicklingError, match="has format 3"):
        pickle.loads(pickle.dumps(Later()))


def test_what_cannot_be_pickled(travelling):
    for thing, reason in [
        (opdock.system_lib(), "not loaded from a file"),
        (opdock.Function(print), "no module or registry has it"),
        (travelling.op("clamp").on(opdock.backend("cpu")), "on a backend"),
    ]:
        with pytest.raises(pickle.PicklingError, match=reason):
            pickle.dumps(thing)
