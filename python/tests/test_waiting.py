"""While one thread loads a library whose initialiser calls Python, no wait holds the GIL."""

import pytest

import opdock

LOGS_WHEN_LOADED = """
#include <opdock.h>
__attribute__((constructor)) static void start(void) {
  TVMFFIByteArray name = {"test.log", 8};
  TVMFFIObjectHandle log;
  TVMFFIAny result = opdock_none();
  if (TVMFFIFunctionGetGlobal(&name, &log) == 0) TVMFFIFunctionCall(log, NULL, 0, &result);
}
"""


@pytest.mark.parametrize("runtime", ["opdock", "tvm_ffi"])
def test_nothing_deadlocks_with_a_load(python, probes_path, monkeypatch, runtime):
    monkeypatch.setenv("OPDOCK_RUNTIME", runtime)
    script = """
        import os, sys, threading, time, warnings
        import opdock
        import logging
        warnings.simplefilter("ignore")
        plugin = opdock.install(sys.argv[1], reloadable=True)
        probes = plugin.module
        fail = probes.fail
        fail.release_gil = False
        def fails():
            try:
                fail("ValueError")
            except ValueError:
                pass
        def forks():
            os.waitpid(os.fork() or os._exit(0), 0)
        actions = [
            fails,
            forks,
            opdock.backends,
            opdock.system_lib,
            plugin.reload,
            lambda: (probes.address, probes["swap"], "lend" in probes, probes.__doc__),
            lambda: (plugin.function("nothing")(), opdock.ops.probes.bump, opdock.list_ops()),
            lambda: opdock.load(sys.argv[1]),
            lambda: opdock.register("test.other")(print),
        ]
        done = []
        threads = [threading.Thread(target=lambda f=f: done.append(f())) for f in actions]
        @opdock.register("test.log")
        def log():
            for thread in threads:
                thread.start()
            # Whoever waits with the GIL now keeps this from waking.
            time.sleep(0.2)
            logging.getLogger("test")
        opdock.load(sys.argv[2])
        for thread in threads:
            thread.join()
        print(len(actions) - len(done))
    """
    assert python(script, probes_path, opdock.build_source(LOGS_WHEN_LOADED)) == "0"
