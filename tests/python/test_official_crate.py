"""A Rust host that is built on the reference's own crate, `tvm-ffi`, runs on our library."""

import os
import subprocess


def test_the_same_binary_sees_no_difference(cargo_build, repo, test_env):
    # The crate's build script asks `tvm-ffi-config` where the reference's library is.
    path = f"{test_env / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
    target = repo / "target/official-crate"
    build = ["cargo", "build", "--locked", "--target-dir", target]
    folder = repo / "tests/official-crate"
    subprocess.run(build, cwd=folder, env={**os.environ, "PATH": path}, check=True)

    def report(libraries) -> str:
        host = [target / "debug/official-crate-host", test_env / "libs/cpu.so"]
        env = {"LD_LIBRARY_PATH": libraries}
        loaded = subprocess.check_output(host, env={**env, "LD_TRACE_LOADED_OBJECTS": "1"})
        assert f"=> {libraries}/libtvm_ffi.so" in loaded.decode()
        return subprocess.check_output(host, env=env, text=True)

    expected = report(test_env / "reference/lib")
    assert "add_one [2.0, 3.0, 4.0]" in expected and "rows [[8, 10], [12]]" in expected
    assert report(cargo_build("-p", "opdock-capi").parent) == expected
