"""Kernels that are linked into a program, which then needs no shared library of ours."""

import subprocess
import tarfile

import numpy as np
import pytest

MATRIX = (np.arange(128 * 128) % 7).reshape(128, 128)
KERNELS = f"""tvm add_one [2.0, 3.0, 4.0]
tvm double_rev [6.0, 4.0, 2.0]
tvm via_callback [-1.0, -2.0, -3.0]
tvm matmul_par {(MATRIX @ MATRIX).sum()}
"""
PLUGINS = """c_ add_one [2.0, 3.0, 4.0]
cpp_ add_one [2.0, 3.0, 4.0]
showcase_ add_one [2.0, 3.0, 4.0]
Adds one to each element.
true
7.0
1
loaded add_one [2.0, 3.0, 4.0]
"""
# Other people's crates are not what is being tested, and take most of the time to optimise.
RELEASE = ["--release", "--config=profile.release.package.'*'.opt-level=0"]


def run_alone(program, *args) -> subprocess.CompletedProcess:
    needed = subprocess.check_output(["readelf", "--dynamic", program], text=True)
    assert "libc.so" in needed and "libtvm" not in needed and "opdock.so" not in needed
    done = subprocess.run([program, *args], env={}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_c_program_runs_linked_kernels(cargo_build, repo, test_env, tmp_path):
    with tarfile.open(test_env / "libs/syslib.tar") as archive:
        (tmp_path / "lib0.o").write_bytes(archive.extractfile("lib0.o").read())
    source = "tests/fixtures/authoring/static_host.c"
    runtime = cargo_build("-p", "opdock-static", "--no-default-features")
    command = ["cc", "-Icrates/opdock-abi/include", source, tmp_path / "lib0.o", runtime]
    subprocess.run([*command, "-lm", "-o", tmp_path / "host"], cwd=repo, check=True)
    done = run_alone(tmp_path / "host")
    assert done.stdout == KERNELS
    assert "`__tvm_ffi_demo_add_one`" in done.stderr and "another address" in done.stderr


@pytest.fixture(scope="module")
def cpp_archive(opdock, repo, test_env, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    build = [opdock, "build", repo / "crates/opdock-cli/templates/cpp", "--system-lib", "cpp_"]
    options = ["--tvm-ffi", test_env / "reference", "-o", "plugin.o"]
    subprocess.run(["env", "OPDOCK_CACHE_DIR=cache", *build, *options], cwd=folder, check=True)
    subprocess.run(["ar", "crs", "plugin.a", "plugin.o"], cwd=folder, check=True)
    return folder / "plugin.a"


@pytest.fixture
def linked_host(cargo_build, test_env, cpp_archive, monkeypatch):
    monkeypatch.setenv("LINKED_FILES", f"{test_env / 'libs/syslib.tar'}:{cpp_archive}")
    # Built alone, so that no other package turns on a feature of opdock.
    return lambda *profile: cargo_build("-p", "linked-host", *(profile or ["--profile=dev"]))


def test_a_host_without_cxx_names_the_feature(cli, linked_host, test_env):
    runtime = (test_env / "reference").resolve().with_name("tvm") / "lib/libtvm_runtime.so"
    done = subprocess.run([linked_host(), runtime], env={}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "missing symbol: " in done.stderr and "3tvm3ffi" in done.stderr
    assert "turn on opdock's `cxx` feature" in done.stderr
    # The command has the feature, and loads the same file.
    assert "This host has all that it needs" in cli("inspect", runtime, "--load")


def test_a_host_without_reflect_names_the_feature(cli, linked_host, repo, test_env, tmp_path):
    source, library = repo / "tests/fixtures/authoring/reflective.cc", tmp_path / "reflective.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-I", test_env / "headers/0.1.16"]
    subprocess.run(["c++", *flags, source, "-o", library], check=True)
    done = subprocess.run([linked_host(), library], env={}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "needs opdock's `reflect` feature" in done.stderr
    assert cli("call", library, "add_one", "0", "0") == "42"


@pytest.mark.parametrize(
    "profile",
    [
        ["--profile=dev"],
        [*RELEASE, "--config=profile.release.lto=false"],
        [*RELEASE, "--config=profile.release.lto='fat'"],
    ],
    ids=["debug", "release", "fat-lto"],
)
def test_rust_works_linked_and_loaded(cli, cargo_build, repo, linked_host, profile):
    host = linked_host(*profile)
    hello = cargo_build("-p", "hello-plugin", *profile)
    assert run_alone(host, hello).stdout == KERNELS + PLUGINS

    cli.env["CARGO_TARGET_DIR"] = str(host.parents[1])
    plugin = cli("build", repo / "tests/plugins/showcase", "--", *profile)
    assert "TVMFFI" not in subprocess.check_output(
        ["nm", "-D", "--defined-only", plugin], text=True
    )
    answer = repo / "tests/fixtures/authoring/answer.c"
    assert cli("call", plugin, "call_global", "test.answer", "--with", answer) == "42"
    assert "exploded: loaded" in cli.fails("call", plugin, "explode", "loaded")
