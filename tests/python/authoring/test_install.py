"""scripts/install, and hosts that are built on what it lays out. The manual has the usual case."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest


def run(*command, cwd=None, **env) -> str:
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **env}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_under(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_ino for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def install(repo, cargo_build):
    cargo_build("-p", "opdock-capi", "-p", "opdock-static")
    return [repo / "scripts/install", "--profile=dev", "--no-build"]


@pytest.fixture
def refused(install, tmp_path):
    """The message of a run that must fail, and change nothing."""

    def refused(*args, **env) -> str:
        before = files_under(tmp_path)
        done = subprocess.run(
            [*install, *args], env={**os.environ, **env}, capture_output=True, text=True
        )
        assert done.returncode and not done.stdout
        assert files_under(tmp_path) == before
        return done.stderr

    return refused


def pkg_config(folder: Path, package: str) -> list[str]:
    flags = run("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=folder / "pkgconfig")
    return shlex.split(flags)


def test_a_staged_prefix_works_wherever_it_is_moved(install, examples, test_env, tmp_path):
    libdir = f"lib/{run('cc', '-print-multiarch').strip()}"
    listed = run(*install, "--prefix=/opt/opdock", "--libdir", libdir, DESTDIR=tmp_path / "stage")
    staged = {str(path) for path in files_under(tmp_path) if path.is_file()}
    assert set(listed.splitlines()) == staged
    prefix = (tmp_path / "stage/opt/opdock").rename(tmp_path / "moved here")

    examples("docs/c-hosts.md")
    kernels = test_env / "libs/cpu.so"
    run("cc", "host.c", *pkg_config(prefix / libdir, "opdock"), "-o", "host", cwd=tmp_path)
    assert run(tmp_path / "host", kernels, LD_LIBRARY_PATH=prefix / libdir) == "2 3 4\n"

    (tmp_path / "kernels/src").mkdir(parents=True)
    (tmp_path / "kernels/src/plugin.c").write_text("#include <opdock.h>")
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/host", kernels) == "2 3 4\n"
    shutil.rmtree(prefix)
    assert run(tmp_path / "build/static-host", kernels) == "2 3 4\n"


def test_cxx_hosts_build_under_an_odd_prefix(install, repo, test_env, tmp_path):
    prefix = tmp_path / 'it\'s "odd" $x #1 & \\ @UP@'
    run(*install, "--prefix", prefix)
    source, headers = repo / "tests/fixtures/cxx_host.cc", test_env / "headers/0.1.16"
    run("c++", "-std=c++17", "-I", headers, "-c", source, "-o", "host.o", cwd=tmp_path)

    def report(flags, libraries) -> str:
        run("c++", "host.o", *flags, "-o", "host", cwd=tmp_path)
        return run(tmp_path / "host", test_env / "libs/cpu.so", LD_LIBRARY_PATH=libraries)

    reference = test_env / "reference/lib"
    expected = report(["-L", reference, "-ltvm_ffi"], reference)
    assert report(pkg_config(prefix / "lib", "opdock"), prefix / "lib") == expected
    assert report(pkg_config(prefix / "lib", "opdock-static"), "") == expected


def test_both_libraries_register_the_same_functions(install, repo, tmp_path):
    # A linker takes from an archive only what is referred to, which could lose a registration.
    run(*install, "--prefix", tmp_path)
    source, libraries = repo / "tests/fixtures/authoring/list_globals.c", tmp_path / "lib"

    def names(package) -> set[str]:
        run("cc", source, *pkg_config(libraries, package), "-o", tmp_path / "host")
        return set(run(tmp_path / "host", LD_LIBRARY_PATH=libraries).splitlines())

    shared = names("opdock")
    assert {"ffi.SystemLib", "ffi.StructuralEqual"} <= shared
    assert names("opdock-static") == shared


def test_a_system_prefix_needs_no_flags_and_is_found_through_a_link(install, tmp_path):
    run(*install, "--prefix", "/usr", "--destdir", tmp_path)
    assert pkg_config(tmp_path / "usr/lib", "opdock") == ["-ltvm_ffi"]

    (tmp_path / "lib").symlink_to("usr/lib")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(linked NONE)\nfind_package(opdock)\n"
        "get_target_property(headers opdock::header INTERFACE_INCLUDE_DIRECTORIES)\n"
        'message(STATUS "${headers}")'
    )
    said = run("cmake", "-B", "build", cwd=tmp_path, CMAKE_PREFIX_PATH=tmp_path)
    assert f"-- {tmp_path}/usr/include\n" in said


def test_cmake_takes_only_a_version_that_is_compatible(install, tmp_path):
    run(*install, "--prefix", tmp_path)
    version = run("pkg-config", "--modversion", tmp_path / "lib/pkgconfig/opdock.pc").strip()
    wanted = {"": 1, f"{version} EXACT": 1, "0.0.1...99": 1, "0.0.1": 0, f"{version}.1": 0, "99": 0}
    wanted[f"0.0.1...<{version}"] = 0
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(versions NONE)"]
    for asked in wanted:
        lines += [f"find_package(opdock {asked} QUIET)", 'message(STATUS "got ${opdock_FOUND}")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    said = run("cmake", "-B", "build", cwd=tmp_path, CMAKE_PREFIX_PATH=tmp_path)
    found = [int(line[-1]) for line in said.splitlines() if line.startswith("-- got")]
    assert found == list(wanted.values())


def test_it_replaces_and_removes_only_its_own_files(install, refused, test_env, tmp_path):
    library = Path(run(*install, "--prefix", tmp_path).splitlines()[0])
    with library.open("rb") as loaded:
        run("sh", "-c", 'umask 077; "$@"', "sh", *install, "--prefix", tmp_path)
        assert os.fstat(loaded.fileno()).st_ino != library.stat().st_ino
    assert all(path.stat().st_mode & 0o004 for path in files_under(tmp_path))

    other = tmp_path / "include/other.h"
    other.touch()
    run(*install, "--prefix", tmp_path, "--uninstall")
    assert [path for path in files_under(tmp_path) if path.is_file()] == [other]
    assert "not installed" in refused("--prefix", tmp_path, "--uninstall")

    shutil.copy(test_env / "reference/lib/libtvm_ffi.so", library)
    assert "is not opdock's" in refused("--prefix", tmp_path)
    assert "is not opdock's" in refused("--prefix", tmp_path, "--uninstall")


def test_a_failure_changes_nothing(install, refused, tmp_path):
    prefix = ["--prefix", tmp_path / "prefix"]
    assert "cargo build --profile absent" in refused(*prefix, "--profile", "absent")
    assert "within the prefix" in refused(*prefix, "--libdir", "../lib")
    assert "needs a value" in refused(*prefix, "--destdir=")
    assert "unknown argument" in refused(*prefix, "--static")

    last = Path(run(*install, *prefix).splitlines()[-1])
    last.unlink()
    last.mkdir()
    assert "is a folder" in refused(*prefix)
    shutil.rmtree(last.parent)
    last.parent.touch()
    assert "cannot install in" in refused(*prefix)
