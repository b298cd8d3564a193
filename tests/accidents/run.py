#!/usr/bin/env python3
"""Check how a TVM FFI runtime copes with everyday accidents (Linux, glibc).

usage: run.py LIBDIR INCLUDEDIR [case...]

LIBDIR holds libtvm_ffi.so; INCLUDEDIR holds the tvm/ffi and dlpack headers.
Each case is a CASE(name) in host/, under a comment that states the right behaviour.
"""

import contextlib
import os
import re
import resource
import signal
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SUITE = Path(__file__).resolve().parent
HOST_SOURCES = sorted((SUITE / "host").glob("*.c"))
TIMEOUT_SECONDS = 60
LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_STACK: 8 << 20, resource.RLIMIT_AS: 4 << 30}


def u64(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def sized(data):
    return u64(len(data)) + data


def library_bin(offsets, children, modules, missing_bytes=0):
    """Encode embedded data. Module i imports children[offsets[i]:offsets[i + 1]]."""
    body = u64(len(offsets), *offsets, len(children), *children) + modules
    return u64(len(body) + missing_bytes) + body


def embedded_fixtures():
    lib = sized(b"_lib")
    both = lib + sized(b"device") + sized(b"code")
    lost = 16 << 20
    cut_short = lib + sized(b"device") + u64(4 + lost) + b"code"
    return {
        "bin_sound.so": library_bin([0, 1, 1], [1], both),
        "bin_too_long.so": library_bin([0, 1, 1], [1], cut_short, missing_bytes=lost),
        "bin_no_modules.so": library_bin([0], [], b""),
        "bin_no_offsets.so": library_bin([], [], b""),
        "bin_bad_child.so": library_bin([0, 1, 1], [2], both),
        "bin_cycle.so": library_bin([0, 1, 2], [1, 0], both),
        "bin_unknown_kind.so": library_bin([0, 1, 1], [1], lib + sized(b"newgpu") + sized(b"code")),
    }


def build(libdir, includedir, out):
    """Build the host and all fixtures into `out`."""
    common = [f"-I{includedir}", f"-L{libdir}", "-fvisibility=hidden", "-Wall", "-Wl,-z,lazy"]
    c = ["gcc", "-std=gnu11", "-O1", "-D_GNU_SOURCE", *common]
    # GCC's "unique" symbols can keep a dropped library loaded by luck; Clang never emits them.
    cxx = ["g++", "-std=c++17", "-fno-gnu-unique", *common]

    def plugin(source, *flags):
        compiler = cxx if source.endswith(".cc") else c
        return [*compiler, "-shared", "-fPIC", SUITE / "plugins" / source, *flags, "-ltvm_ffi"]

    def make(name, command):
        done = subprocess.run([*command, "-o", out / name], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"cannot build {name}:\n{done.stderr}")

    uses_support = "-DVERSION=support_version()"
    # A runtime that lacks a C function fails only the cases that call it.
    tolerant = ["-rdynamic", "-Wl,--unresolved-symbols=ignore-all"]
    targets = {
        "extension.so": plugin("extension.cc"),
        "rival.so": plugin("rival.cc"),
        "host": [*c, *HOST_SOURCES, *tolerant, "-pthread", "-ltvm_ffi", "-ldl"],
        "many_globals.so": plugin("many_globals.c"),
        "kernel_v1.so": plugin("kernel.c", "-DVERSION=1"),
        "kernel_v2.so": plugin("kernel.c", "-DVERSION=2"),
        "underlinked.so": plugin("kernel.c", uses_support),
        "dependent.so": plugin(
            "kernel.c", uses_support, f"-L{out}", "-lsupport", "-Wl,-rpath,$ORIGIN"
        ),
    }
    for name, data in embedded_fixtures().items():
        initialiser = ",".join(map(str, data))
        targets[name] = plugin("kernel.c", "-DVERSION=1", f"-DLIBRARY_BIN={initialiser}")
    make("libsupport.so", plugin("support.c"))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(make, targets, targets.values()))


def apply_limits():
    for kind, wanted in LIMITS.items():
        hard = resource.getrlimit(kind)[1]
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (soft, hard))


def run_case(name, libdir, out):
    """Run one case in a process and directory of its own. Returns (passed, what happened)."""
    search_path = os.pathsep.join(filter(None, [str(libdir), os.environ.get("LD_LIBRARY_PATH")]))
    # Only a private copy survives having its file overwritten while it runs.
    snapshot = "1" if name == "rebuilt_in_place" else "0"
    with tempfile.TemporaryDirectory(dir=out) as cwd, tempfile.TemporaryFile(dir=out) as log:
        host = subprocess.Popen(
            [out / "host", name, out],
            cwd=cwd,
            env={**os.environ, "LD_LIBRARY_PATH": search_path, "OPDOCK_SNAPSHOT": snapshot},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=apply_limits,
            start_new_session=True,
        )
        try:
            status = host.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if host.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(host.pid, signal.SIGKILL)
                host.wait()
        log.seek(0)
        output = log.read().decode(errors="replace").replace(f"{cwd}/", "").replace(f"{out}/", "")
    return verdict(status, output)


def verdict(status, output):
    """Interpret the host's exit status (None for a time-out) and its output."""

    def tagged(tag):
        return re.findall(rf"@{tag} (.*)", output)

    if tagged("fail"):
        return False, tagged("fail")[0]
    if status == 0 and tagged("ok"):
        return True, tagged("ok")[0]
    if status is None:
        what = f"no result after {TIMEOUT_SECONDS} s"
    elif status < 0:
        what = f"killed by {signal.Signals(-status).name}"
    else:
        what = f"process exited with status {status}"
    if tagged("step"):
        what += f" while {tagged('step')[-1]}"
    last_words = [line.strip() for line in output.splitlines() if line.strip() and line[0] != "@"]
    if last_words and status != -signal.SIGSEGV:
        what += f" ({last_words[-1]})"
    return False, what


def main(args):
    if len(args) < 2:
        sys.exit(__doc__)
    libdir, includedir = (Path(arg).resolve() for arg in args[:2])
    if not (libdir / "libtvm_ffi.so").is_file():
        sys.exit(f"no libtvm_ffi.so in {libdir}")
    sources = "".join(path.read_text(encoding="utf-8") for path in HOST_SOURCES)
    known = re.findall(r"^CASE\((\w+)\)", sources, re.MULTILINE)
    names = args[2:] or known
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"unknown case: {' '.join(unknown)}\nknown cases: {' '.join(known)}")

    failed = 0
    with tempfile.TemporaryDirectory(prefix="ffi-reliability-") as temp:
        out = Path(temp).resolve()
        build(libdir, includedir, out)
        for name in names:
            passed, what = run_case(name, libdir, out)
            failed += not passed
            print(f"{'ok' if passed else 'FAIL'} {name}: {what.strip()[:240]}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
