"""Time opdock beside its peers, and print the tables of docs/performance.md."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from extensions import extensions
from llm import llm
from tools import (
    HERE,
    OUT,
    REFERENCE,
    REPO,
    TARGET,
    Figures,
    Program,
    build,
    cargo,
    cc,
    in_turn,
    number,
    on_wheel,
    python_with_torch,
    ratio,
    released_program,
    rust_programs,
    table,
)

SHARED = ("-shared", "-fPIC")
LINKED = (f"-L{REFERENCE}/lib", "-ltvm_ffi")
ON_THE_REFERENCE = {"LD_LIBRARY_PATH": REFERENCE / "lib"}

# The geometric mean is of the rows without a dagger.
ABI_ROWS = {
    "call": "Call a function",
    "floor_jump": "A library function that only jumps to the kernel †",
    "floor_pointer_call": "A bare pointer call †",
    "lookup_1k_names": "Look up one of 1,000 names",
    "lookup_2_threads": "The same on two threads, each with its own names",
    "lookup_same_names": "The same on two threads that share their names †",
    "lookup_100k_names": "Look up one of 100,000 names",
    "register": "Register a function",
    "type_key_to_index": "Find a type by key",
    "module_get_function": "Get a module's function",
    "tensor_from_dlpack": "Import a DLPack tensor",
    "string_create": "Make a string",
    "array_of_8": "Make an array of 8",
    "map_of_64": "Make a map of 64",
    "map_get": "Read from a map",
    "error_round_trip": "Raise and fetch an error †",
    "first_load": "First load of a small library †",
}


def on_ours() -> dict[str, Path]:
    return {"LD_LIBRARY_PATH": cargo("-p", "opdock-capi")}


def kernels() -> Path:
    return cc("kernels", *SHARED, *LINKED)


def compare(
    peer: str, rows: dict[str, str], ours: Figures, theirs: Figures, unit: str = "Nanoseconds"
) -> None:
    table(
        [unit, "opdock", peer, "Times as fast"],
        (
            [label, number(ours[row]), number(theirs[row]), ratio(theirs[row] / ours[row])]
            for row, label in rows.items()
        ),
    )


def model_folder() -> Path:
    folder = Path(os.environ.get("OPDOCK_MINILM", TARGET / "minilm")).resolve()
    if not (folder / "libtvm_runtime.so").exists():
        build([sys.executable, REPO / "examples/minilm/compile.py", folder])
    return folder


def abi() -> None:
    """the C ABI, against Apache TVM FFI"""
    host = cc("abi", "-pthread", cc("floor", *SHARED), "-ldl", *LINKED)
    command = [host, kernels(), shutil.copy(OUT / "kernels.so", OUT / "copy.so")]
    ours, theirs = in_turn(Program(command, on_ours()), Program(command, ON_THE_REFERENCE))
    compare("Reference", ABI_ROWS, ours, theirs)
    ratios = [theirs[row] / ours[row] for row, label in ABI_ROWS.items() if "†" not in label]
    mean, least = ratio(statistics.geometric_mean(ratios)), ratio(min(ratios))
    print(f"Without the rows marked †, the geometric mean is {mean} and the least is {least}.\n")


def rust() -> None:
    """the safe Rust API, against the tvm-ffi crate and bare pointers"""
    programs, library = rust_programs(), kernels()
    figures = in_turn(
        Program([programs / "calls", library]),
        Program([programs / "official", library], ON_THE_REFERENCE),
        Program([programs / "pointers", cc("floor", *SHARED)]),
    )
    rows = {
        "closure": "Two ints to a Rust closure",
        "kernel": "Two ints to a C function in a library",
        "slices": "Three tensors to a Rust closure, as slices †",
        "lookup": "Look up a name",
    }
    table(
        ["Nanoseconds", "opdock", "`tvm-ffi`", "Bare pointer"],
        (
            [label, *(number(each[row]) if row in each else "" for each in figures)]
            for row, label in rows.items()
        ),
    )


def ops() -> None:
    """what an op adds to its kernel, against release 0.1.0"""
    now, then = in_turn(Program([rust_programs() / "ops"]), Program([released_program("ops")]))
    rows = [
        ("`call_into`", "given", "given", 2 / 3),
        ("`call`, with the output given", "call", "given", 2 / 3),
        ("`invoke`, with the output by name", "invoke", "given", 2 / 3),
        ("An instance, with the output given", "instance", "given", 2 / 3),
        ("A function of the ABI, with the output given", "function", "given", 2 / 3),
        ("A kept plan", "plan", "given", 1 / 3),
        ("`call`, allocating the output", "allocated", "allocated", 1 / 2),
    ]

    def row(label: str, ours: str, theirs: str, target: float) -> list[str]:
        added, before = now[ours] - now["kernel"], then[theirs] - then["kernel"]
        verdict = f"{target:.2f}, {'met' if added <= target * before else 'missed'}"
        return [label, number(added), number(before), f"{added / before:.2f}", verdict]

    table(["Nanoseconds added", "Now", "0.1.0", "Share", "Target"], [row(*each) for each in rows])
    print(f"The kernel takes {number(now['kernel'])} ns, and took {number(then['kernel'])}.\n")


def copies() -> None:
    """strided copies, against PyTorch on one thread"""
    usual, every = ["float32", "bfloat16"], ["float32", "bfloat16", "uint8", "int64", "complex128"]
    layouts = {
        "`[16, 960][:, :576]`": ("16,576", "960,1", usual),
        "`[1024, 6144][:, :1024]`": ("1024,1024", "6144,1", usual),
        "`[8192][::2]`": ("4096", "2", usual),
        "`[1024, 2048][:, ::2]`": ("1024,1024", "2048,2", every),
        "`[64, 64]`, transposed": ("64,64", "1,64", usual),
        "`[1024, 1024]`, transposed": ("1024,1024", "1,1024", every),
        "`[1001, 1203]`, transposed": ("1203,1001", "1,1203", every),
        "`[1, 16, 9, 64]`, BSHE to BHSE": ("1,9,16,64", "9216,64,576,1", usual),
        "`[4, 256, 16, 64]`, BSHE to BHSE": ("4,16,256,64", "262144,64,1024,1", usual),
        "`[1, 3, 224, 224]`, NCHW to NHWC": ("1,224,224,3", "150528,224,1,50176", usual),
        "`[8, 64, 56, 56]`, NCHW to NHWC": ("8,56,56,64", "200704,56,1,3136", usual),
    }
    rows = [
        (f"{label}, {dtype}", f"{dtype} {shape} {strides}")
        for label, (shape, strides, dtypes) in layouts.items()
        for dtype in dtypes
    ]
    cases = [f"{at} {case}" for at, (_, case) in enumerate(rows)]
    ours, theirs = in_turn(
        Program([rust_programs(which="--bin=copies") / "copies", *cases]),
        Program([python_with_torch(), HERE / "python/copies.py", *cases]),
    )

    def cells(row: str) -> list[str]:
        return [number(ours[row] / 1e3), number(theirs[row] / 1e3), ratio(theirs[row] / ours[row])]

    peer = ["PyTorch", "Times as fast"]
    table(
        ["Microseconds", "Out", *peer, "In", *peer],
        ([label, *cells(f"{at}_out"), *cells(f"{at}_in")] for at, (label, _) in enumerate(rows)),
    )


def python() -> None:
    """calls from Python, against tvm_ffi, nanobind, ctypes and custom_op"""
    cc("empty", *SHARED)
    print(on_wheel("run.py", OUT).output().stdout)


def adapters() -> None:
    """an op in PyTorch, JAX, ONNX Runtime and candle, against each one's own"""
    cc("add", *SHARED)
    manifest = REPO / "adapters/candle/Cargo.toml"
    build(["cargo", "build", "--release", "--example=cost", "--manifest-path", manifest])
    candle = Program([manifest.parent / "target/release/examples/cost", OUT / "add.so"], {})
    print(on_wheel("adapters.py", OUT / "add.so").output().stdout + candle.output().stdout)


def isolated() -> None:
    """an op in a worker, against a process behind a `multiprocessing` pipe"""
    add, deadly = cc("add", *SHARED), OUT / "deadly.so"
    include = f"-I{REPO}/crates/opdock-abi/include"
    build(["cc", "-O2", *SHARED, include, REPO / "tests/fixtures/ops/deadly.c", "-o", deadly])
    both = [
        on_wheel("isolated.py", add, deadly),
        Program([rust_programs() / "isolated", add, deadly]),
    ]
    core = str(min(os.sched_getaffinity(0)))
    pinned = [Program(["taskset", "-c", core, *it.command], it.env) for it in both]
    python, rust, python_pinned, rust_pinned = in_turn(*both, *pinned)
    rows = {
        "From Rust": ("call", rust, rust_pinned),
        "From Python, with the output given": ("given", python, python_pinned),
        "From Python": ("allocated", python, python_pinned),
        "A pipe, with the arrays": ("arrays", python, python_pinned),
        "A pipe, with bytes that are only sent back": ("bytes", python, python_pinned),
        "A kill and the next call, from Rust": ("restart", rust, rust_pinned),
        "The same from Python": ("restart", python, python_pinned),
    }
    cells = (
        [name, *(number(run[key] / 1e3) for run in runs)] for name, (key, *runs) in rows.items()
    )
    table(["Microseconds", "Free to move", "On one core"], cells)


def launch() -> None:
    """a parallel launch, against TVM's runtime"""
    host, kernel = cc("launch", *LINKED), cc("launch_kernel", *SHARED)
    runtime = REFERENCE.resolve().parent / "tvm/lib/libtvm_runtime.so"
    threads = str(len(os.sched_getaffinity(0)))
    both = {"TVM_NUM_THREADS": threads, "OPDOCK_NUM_THREADS": threads}
    ours, theirs = in_turn(
        Program([host, kernel], {**on_ours(), **both}),
        Program([host, runtime, kernel], {**ON_THE_REFERENCE, **both}),
    )
    rows = {
        "launch": f"Launch {threads} empty tasks",
        "after_pause": "The same after a pause of 5 ms",
        "idle": "Processor time in the idle second that follows",
    }
    compare("TVM", rows, ours, theirs)


def inspect() -> None:
    """`opdock inspect` of a compiled model"""
    library = model_folder() / "minilm.so"
    command = [cc("peak"), cargo("-p", "opdock-cli") / "opdock", "inspect", library]
    [used] = in_turn(Program([*map(str, command)]))
    label = f"`opdock inspect minilm.so` ({library.stat().st_size / 1e6:.0f} MB)"
    table(
        ["Command", "Milliseconds", "Peak memory, MB"],
        [[label, number(used["time"] / 1e6), number(used["memory"] / 1e6)]],
    )


class Inference(Program):
    def figures(self) -> Figures:
        found = re.search(r"tokens in (\d+)(m?)s", self.output().stderr)
        assert found, "the example did not print its time"
        return {"time": int(found[1]) * (1 if found[2] else 1000)}


def model() -> None:
    """a whole model, on our runtime and on Apache TVM FFI's"""
    example = cargo("-p", "minilm-example", "--example", "minilm") / "examples/minilm"
    command: list[str | Path] = [example, model_folder(), "How fast is a whole model?"]
    preloaded = {"LD_PRELOAD": REFERENCE / "lib/libtvm_ffi.so"}
    times = in_turn(Inference(command), Inference(command, preloaded))
    row = ["Embed a sentence with MiniLM", *(number(each["time"]) for each in times)]
    table(["Milliseconds", "opdock", "Reference"], [row])


def reflect() -> None:
    """comparing, copying and storing values, against Apache TVM FFI"""
    overlay = OUT / "overlay"
    shutil.rmtree(overlay, ignore_errors=True)
    package = REFERENCE.resolve()
    for folder in [package, *package.parent.glob("apache_tvm_ffi-*.dist-info")]:
        shutil.copytree(folder, overlay / folder.name)
    shutil.copy(cargo("-p", "opdock-capi") / "libtvm_ffi.so", overlay / "tvm_ffi/lib")
    command: list[str | Path] = [sys.executable, HERE / "reflection.py"]
    rows = {
        "compile": "Compile a TVM program",
        "structural_equal": "Compare it with another, by structure",
        "structural_hash": "Hash it, by structure",
        "walk": "Walk a tree of 1,023 dataclasses and as many arrays",
        "equal": "Compare it with another, by content",
        "repr": "Print it",
        "copy": "Copy it",
        "write": "Write it as JSON",
        "read": "Read it from JSON",
    }
    ours, theirs = in_turn(Program(command, {"PYTHONPATH": overlay}), Program(command))
    compare("Reference", rows, ours, theirs, unit="Microseconds")


def scaling() -> None:
    """ten times as many names and plugins"""
    program, plugin, folder = rust_programs() / "scaling", cc("empty", *SHARED), OUT / "plugins"
    folder.mkdir(exist_ok=True)
    for at in range(1001):
        shutil.copy(plugin, folder / f"{at}.so")

    def both(what: str, count: int) -> list[Figures]:
        return in_turn(*(Program([program, what, str(n), folder]) for n in (count // 10, count)))

    def rows(figures: list[Figures], unit: float, **labels: str) -> list[list[str]]:
        few, many = figures
        return [
            [label, number(few[row] / unit), number(many[row] / unit), ratio(many[row] / few[row])]
            for row, label in labels.items()
        ]

    table(
        ["For each name", "Of 100,000", "Of 1,000,000", "Growth"],
        rows(
            both("names", 1_000_000),
            1,
            register="Register, ns",
            look_up="Look up, ns",
            remove="Remove, ns",
            register_memory="Memory, bytes",
        ),
    )
    plugins, bare = both("plugins", 1000), both("dlopen", 1000)
    table(
        ["For each plugin", "Of 100", "Of 1,000", "Growth"],
        rows(plugins, 1e3, install="Install, µs", uninstall="Uninstall, µs")
        + rows(plugins, 1e3, install_memory="Memory, kB")
        + rows(bare, 1e3, dlopen="A bare `dlopen`, µs"),
    )


def size() -> None:
    """a stripped host that loads and calls"""
    host, small = rust_programs() / "host", rust_programs("lto", "--bin=host") / "host"
    for each in host, small:
        assert Program([each, kernels()]).figures() == {"sum": 42}
    standard = subprocess.check_output(["c++", "-print-file-name=libstdc++.so"], text=True).strip()
    files = {
        "A Rust host that loads and calls, with `lto = true` and `codegen-units = 1`": small,
        "The same, with cargo's default release profile": host,
        "The reference's `libtvm_ffi.so`, without a host": REFERENCE / "lib/libtvm_ffi.so",
        "`libstdc++.so`, which that needs": Path(standard),
    }
    rows = ([label, f"{file.stat().st_size / 1e6:.2f}"] for label, file in files.items())
    table(["File", "MB"], rows)


PARTS: dict[str, Callable[[], None]] = {
    part.__name__: part
    for part in (
        abi,
        rust,
        ops,
        copies,
        python,
        adapters,
        isolated,
        extensions,
        launch,
        model,
        llm,
        inspect,
        reflect,
        scaling,
        size,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:11}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="the default is all of them")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no part `{min(unknown)}`; the parts are: {', '.join(PARTS)}")
    OUT.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        print(f"## {name}: {PARTS[name].__doc__}\n", flush=True)
        PARTS[name]()


if __name__ == "__main__":
    main()
