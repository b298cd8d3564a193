"""The thread pool, and what the child of a `fork` can do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import opdock

SOURCE = Path(__file__).with_name("threads.c")
CORES = sorted(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")


@pytest.fixture(scope="module")
def kernels() -> Path:
    return opdock.build(SOURCE)


@pytest.fixture(scope="module")
def gomp() -> str:
    return subprocess.check_output(["cc", "-print-file-name=libgomp.so.1"], text=True).strip()


REPORT = "import opdock; k = opdock.load(sys.argv[1]); print(k.tasks(0), k.cores(2), k.cores(300))"


@needs_two_cores
@pytest.mark.parametrize("places", ["threads", f"{{{CORES[0]}}}", None])
def test_the_pool_has_every_core_whatever_pinned_the_caller(python, kernels, gomp, places):
    usual = python(f"import sys; {REPORT}", kernels)
    assert usual.split()[1:] == [str(len(CORES))] * 2
    by_openmp = f"os.environ['OMP_PLACES'] = '{places}'; ctypes.CDLL('{gomp}')"
    by_hand = f"import opdock; os.sched_setaffinity(0, {CORES[:1]})"
    if places and places != "threads" and len(CORES) < os.cpu_count():
        pytest.skip("OpenMP tells only how many other cores there were")
    script = f"""
        import ctypes, os, sys
        {by_openmp if places else by_hand}
        {REPORT}
        assert len(os.sched_getaffinity(0)) == 1
        """
    assert python(script, kernels) == usual


@needs_two_cores
def test_the_pool_stays_within_the_cores_that_the_process_was_given(kernels, gomp):
    script = f"import ctypes, sys; ctypes.CDLL('{gomp}'); {REPORT}"
    command = ["taskset", "-c", str(CORES[-1]), sys.executable, "-c", script, kernels]
    assert (
        subprocess.check_output(command, env=os.environ | {"OMP_PROC_BIND": "true"}) == b"1 1 1\n"
    )


def test_tasks_have_an_ordinary_thread_whoever_launched_first(python, kernels, monkeypatch):
    monkeypatch.setenv("OPDOCK_NUM_THREADS", "2")
    script = """
        import os, signal, sys, threading, opdock
        k = opdock.load(sys.argv[1])
        def first():
            k.round_up()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGSEGV])
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            print(k.ordinary(1), k.ordinary(2), k.ordinary(3), k.big_frame(2), k.big_frame(3))
        threading.Thread(target=first).start()
        """
    assert python(script, kernels) == "0 1 1 1 1"


FORKED = """
    import os, signal, sys, warnings, opdock
    warnings.simplefilter("ignore")
    def forked(work):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            work()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
    """


@pytest.mark.parametrize(("can_pause", "expected"), [(True, "2\n2"), (False, "1\n2")])
def test_openmp_works_after_fork(python, gomp, tmp_path, can_pause, expected):
    # A copy under another name, as a wheel has. The runtimes of old compilers cannot pause.
    runtime = Path(gomp).read_bytes().replace(b"libgomp.so.1\0", b"libgomp-a.so\0")
    if not can_pause:
        runtime = runtime.replace(b"omp_pause_resource_all\0", b"omp_pause_resource_xxx\0")
    (tmp_path / "libgomp-a.so").write_bytes(runtime)
    linking = [f"-L{tmp_path}", "-lgomp-a", f"-Wl,-rpath,{tmp_path}"]
    library = opdock.build(SOURCE, flags=["-fopenmp"], link_flags=linking)
    script = """
    team = opdock.load(sys.argv[1]).team
    assert team() == 2
    forked(lambda: print(team()))
    print(team())
    """
    assert python(FORKED + script, library) == expected


def test_a_device_is_refused_after_fork_unless_the_child_is_the_first_to_use_it(python):
    script = """
    import numpy, pytest
    def round_trip():
        backend = opdock.backend("opencl")
        print(numpy.from_dlpack(backend.download(backend.upload(numpy.ones(1, "f4")))))
    forked(round_trip)

    backend = opdock.backend("opencl")
    inherited = [backend.upload(numpy.ones(1, "f4"))]
    def child():
        for use in (round_trip, backend.synchronize, lambda: backend.download(inherited[0])):
            with pytest.raises(RuntimeError, match="after `fork`.*`spawn`"):
                use()
        inherited.clear()
        print(opdock.backend("auto").name)
    forked(child)
    print(numpy.from_dlpack(backend.download(inherited[0])))
    """
    assert python(FORKED + script) == "[1.]\ncpu\n[1.]"
