"""`opdock inspect`."""

import json
import os
import struct


def test_it_runs_no_code_unless_asked(cli):
    marks = '__attribute__((constructor)) static void mark(void) { fopen("ran", "w"); }'
    library = cli("build", cli.write_constant("plugin.c", 1, marks))
    assert json.loads(cli("inspect", library, "--json"))["functions"] == [{"name": "get"}]
    assert "add --load" in cli.fails("inspect", "plugin.c")
    assert not (cli.folder / "ran").exists()
    assert "get" in cli("inspect", "plugin.c", "--load")
    assert (cli.folder / "ran").exists()


def test_it_says_what_this_host_lacks(cli):
    library = cli("build", cli.write_constant("plugin.c", "absent()", "int absent(void);"))
    report = json.loads(cli("inspect", library, "--json"))
    assert {"name": "absent", "available": False} in report["symbols"]
    assert not report["loadable"]
    assert "absent (MISSING)" in cli("inspect", library)
    assert "it is a folder, but no pack" in cli.fails("inspect", cli.folder / "cache")


def test_it_lists_a_compiled_librarys_parts(cli, test_env):
    report = json.loads(cli("inspect", test_env / "libs/cpu.so", "--json"))
    assert {"matmul_par", "double_rev"} <= {function["name"] for function in report["functions"]}
    assert report["loadable"]
    report = json.loads(cli("inspect", test_env / "libs/cuda.so", "--json"))
    assert [module["kind"] for module in report["embedded"]] == ["_lib", "cuda"]


def test_it_does_not_read_a_large_payload(cli):
    size = 128 << 20
    tree = struct.pack("<5Q4sQ", 2, 0, 0, 0, 4, b"huge", size)
    start = ",".join(map(str, struct.pack("<Q", len(tree) + size) + tree))
    source = f"const unsigned char __tvm_ffi__library_bin[{8 + len(tree) + size}] = {{{start}}};"
    library = cli("build", cli.write("huge.c", source))
    # A child's peak memory starts at its parent's, so a small process stands between.
    cli.env["OPDOCK"], cli.program = str(cli.program), "python3"
    measure = (
        "import os, resource, subprocess, sys\n"
        "subprocess.run([os.environ['OPDOCK'], *sys.argv[1:]], check=True)\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = cli("-c", measure, "inspect", library)
    os.remove(library)
    assert f"huge, {size} bytes (NO LOADER)" in output
    assert int(output.splitlines()[-1]) * 1024 < size / 2


def test_load_shows_signatures_docs_globals_and_types(cli, showcase):
    text = cli("inspect", showcase, "--load")
    for line in [
        "add_one(x: TensorView, y: mut TensorView) -> None\n      Adds one to each element.",
        "greet(name: str, title: str | None) -> str",
        "showcase.scale(x: float, factor: float) -> float",
        "field mut step: int",
        "method tick(self: showcase.Counter) -> int",
    ]:
        assert line in text
    report = json.loads(cli("inspect", showcase, "--load", "--json"))
    assert [each["key"] for each in report["types"]] == ["showcase.Counter"]
    assert "showcase.scale" in [each["name"] for each in report["globals"]]
