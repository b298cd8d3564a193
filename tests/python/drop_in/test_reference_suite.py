"""The reference's own Python tests, and the lists of what its library provides."""

import re
import subprocess

import pytest


def test_the_references_tests_pass(ours, test_env, tmp_path):
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-c", "/dev/null", "--rootdir=."]
    folder = test_env / "reference-tests"
    report = ours(*arguments, "tests/python", cwd=folder, TVM_FFI_CACHE_DIR=str(tmp_path))
    summary = report.splitlines()[-1]
    print(summary)
    assert int(re.search(r"(\d+) passed", summary)[1]) >= 2600, summary


def test_every_function_is_exported(our_library, test_env):
    def functions(library):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
        rows = [line.split() for line in listing.splitlines()]
        return {name for _, kind, name in rows if kind == "T"}

    theirs = functions(test_env / "reference/lib/libtvm_ffi.so")
    assert len(theirs) > 60
    assert theirs - functions(our_library) == set()


@pytest.mark.parametrize(
    "listing", ["registry.list_global_func_names()", "_ffi_api.GetRegisteredTypeKeys()"]
)
def test_every_global_and_type_is_registered(stock, ours, listing):
    script = f"import tvm_ffi; print(*tvm_ffi.{listing}, sep='\\n')"
    theirs = set(stock("-c", script).splitlines())
    assert len({name for name in theirs if name.startswith("ffi.")}) > 20
    assert theirs - set(ours("-c", script).splitlines()) == set()
