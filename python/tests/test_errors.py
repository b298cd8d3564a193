"""Errors in both directions, interrupts, and the end of the process."""

import traceback

import pytest

import opdock


@pytest.mark.parametrize("kind", [ValueError, TypeError, IndexError, MemoryError, OSError])
def test_an_error_becomes_the_built_in_of_its_kind(probes, kind):
    with pytest.raises(kind, match="as asked") as caught:
        probes.fail(kind.__name__)
    assert caught.type is kind


@pytest.mark.parametrize("kind", ["CudaError", "print", "int", "UnicodeDecodeError"])
def test_any_other_kind_is_a_runtime_error_that_names_it(probes, kind):
    with pytest.raises(RuntimeError, match=f"{kind}: as asked"):
        probes.fail(kind)


def test_a_panic_is_an_exception(showcase):
    with pytest.raises(RuntimeError, match="exploded: now"):
        showcase.explode("now")


class Custom(Exception):
    def __init__(self, first, second):
        self.parts = first, second


@pytest.mark.parametrize("exception", [Custom(1, 2), KeyboardInterrupt(), SystemExit(3)])
def test_an_exception_comes_back_as_itself_with_its_traceback(showcase, exception):
    def inner(_):
        raise exception

    def outer(n):
        return showcase.twice(inner, n)

    with pytest.raises(type(exception)) as caught:
        showcase.twice(outer, 0)
    assert caught.value is exception
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][-2:] == ["outer", "inner"]


def test_a_callbacks_bad_result_is_an_error():
    with pytest.raises(TypeError, match="a `set` cannot be passed"):
        opdock.Function(lambda: {1})()


def test_ctrl_c_stops_a_kernel_that_checks(python, probes_path):
    script = """
        import os, signal, sys, threading, time
        import opdock
        signal.signal(signal.SIGINT, signal.default_int_handler)
        started = bytearray(1)
        def interrupt():
            while not started[0]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        probes = opdock.load(sys.argv[1])
        try:
            probes.spin(started)
        except KeyboardInterrupt:
            print("interrupted", probes.nothing())
    """
    assert python(script, probes_path) == "interrupted None"


def test_exit_is_clean_with_callbacks_and_tensors_still_held(python, probes_path, showcase_path):
    script = """
        import os, sys, threading, time
        import opdock
        probes, showcase = map(opdock.load, sys.argv[1:])
        opdock.register("test.left")(lambda: 1)
        probes.swap([bytearray(8), lambda: 2])
        def forever(call, *args):
            while True:
                call(*args)
        for work in [
            (showcase.twice, lambda n: time.sleep(0.001) or n, 0),
            (showcase.twice, lambda n: n, 0),
            (probes.nothing, bytearray(1)),
            (probes.spin, bytearray(1)),
        ]:
            threading.Thread(target=forever, args=work, daemon=True).start()
        class Late:
            def __del__(self, greet=showcase.greet, sleep=time.sleep, write=os.write):
                sleep(0.05)
                write(1, greet("the end", None).encode())
        sys.late = Late()
        time.sleep(0.05)
    """
    assert python(script, probes_path, showcase_path) == "hello, the end"
