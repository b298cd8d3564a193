"""Templates, Rust plugins and embedded data, under opdock and under the reference."""

import json
import subprocess

import pytest

ADD_ONE = """
x, y = np.float32([1, 2, 3]), np.zeros(3, "float32")
module = tvm_ffi.load_module(sys.argv[1])
module.add_one(x, y)
with pytest.raises(TypeError, match="add_one"):
    module.add_one(x.astype("float64"), y)
with pytest.raises(Exception, match="3 elements"):
    module.add_one(x, y[:2])
print(y.tolist(), module.get_function_doc("add_one"))
"""

COUNTER = """
module = tvm_ffi.load_module(sys.argv[1])

@tvm_ffi.register_object("showcase.Counter")
class Counter(tvm_ffi.Object):
    pass

counter = Counter("sheep")
counter.step = 5
print(counter.name, counter.tick(), module.total(counter, [counter, Counter.anonymous()]))
with pytest.raises(AttributeError):
    counter.name = "goats"
print(tvm_ffi.get_global_func("showcase.scale")(2, 4), module.twice(lambda x: x * x, 3))
with pytest.raises(RuntimeError, match="exploded: on purpose"):
    module.explode("on purpose")
x = np.zeros(3, "float32")
with pytest.raises(ValueError, match="overlaps"):
    module.add_one(x, x)
"""

EMBEDDED = """
spare = iter(sys.argv[2:])

@tvm_ffi.register_global_func("ffi.Module.load_from_bytes.showcase_text")
def load(payload):
    print(payload.decode())
    return tvm_ffi.load_module(next(spare))

root = tvm_ffi.load_module(sys.argv[1])
(first,) = root.imports
(second,) = first.imports
print(root.get(), first.get(), second.get())
"""


@pytest.mark.parametrize("language", ["c", "cpp", "rust"])
def test_a_template_passes_its_test_and_runs_in_both_hosts(cli, reference, language):
    folder = "1st 'plug-in\" $x"
    cli("new", folder, "--lang", language)
    library = cli("build", folder)
    assert cli("call", library, "add_one", f"@{folder}/x.npy", "out:float32:3") == "[2.0,3.0,4.0]"
    assert "has shape [2]" in cli.fails("call", folder, "add_one", "out:float32:3", "out:float32:2")
    assert reference(ADD_ONE, library).startswith("[2.0, 3.0, 4.0] Sets each element")
    subprocess.run("./test.sh", cwd=cli.folder / folder, env=cli.env, check=True)


def test_new_overwrites_nothing(cli):
    mine = cli.write("taken/notes.txt", "mine")
    assert "not empty" in cli.fails("new", "taken", "--lang", "c")
    assert list(mine.parent.iterdir()) == [mine]
    cli.env["OPDOCK_SOURCE"] = "taken"
    assert "set OPDOCK_SOURCE" in cli.fails("new", "fresh")
    assert not (cli.folder / "fresh").exists()


def test_the_reference_uses_a_rust_type_and_catches_a_panic(reference, showcase):
    assert reference(COUNTER, showcase) == "sheep 5 10\n8.0 81"


def test_both_hosts_read_an_embedded_tree_that_we_wrote(cli, reference, showcase):
    data = ",".join(map(str, json.loads(cli("call", showcase, "embed", "one", "two"))))
    blob = f"_Alignas(8) const unsigned char __tvm_ffi__library_bin[] = {{{data}}};"
    libraries = [
        cli("build", cli.write_constant(f"{number}.c", number, prologue))
        for number, prologue in enumerate([blob, "", ""])
    ]
    assert reference(EMBEDDED, *libraries) == "one\ntwo\n0 1 2"
    assert cli("call", libraries[0], "text", "--with", showcase) == '"one"'


def test_the_example_builds_loads_and_runs_its_plugin(repo):
    output = subprocess.check_output(["cargo", "run", "--example", "hello"], cwd=repo, text=True)
    assert output == "add_one([1.0, 2.0, 3.0]) = [2.0, 3.0, 4.0]\n"
