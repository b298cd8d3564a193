"""Each template goes from `opdock new` to a wheel, by its own README, and that runs elsewhere."""

import os
import re
import subprocess
import sys
import venv

import pytest
from conftest import ROOT, command, versioned
from pages import blocks
from test_docs import examples


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_tag(wheel):
    shown = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    (tag,) = re.findall(r'consistent with the following platform tag: "(manylinux\w+)"', shown)
    assert tag in wheel.stem.rpartition("-")[2].split(".")


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The Python of a new environment that has opdock's wheel and NumPy."""
    folder = tmp_path_factory.mktemp("fresh")
    building = {"CARGO_TARGET_DIR": f"{ROOT}/target/python", "VIRTUAL_ENV": sys.prefix}
    env = {name: value for name, value in os.environ.items() if name != "CONDA_PREFIX"}
    maturin = f"{sys.prefix}/bin/maturin", "build", "--release", "--locked", "-i", sys.executable
    run(*maturin, "--out", folder, cwd=ROOT, env=env | building)
    pip = sys.executable, "-m", "pip"
    (wheel,) = folder.glob("*.whl")
    check_tag(wheel)
    venv.create(folder / "env")
    run(*pip, "--python", folder / "env/bin/python", "install", "--no-compile", wheel, "numpy")
    return folder / "env/bin/python"


def install(fresh, wheel):
    check_tag(wheel)
    run(sys.executable, "-m", "pip", "--python", fresh, "install", "--no-index", wheel)


@pytest.mark.parametrize("language", ["c", "cpp", "rust"])
def test_a_template(fresh, tmp_path, language):
    folder = tmp_path / f"demo_{language}"
    assert command("new", folder, "--lang", language).returncode == 0
    readme = (folder / "README.md").read_text()
    env = os.environ | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    env["CARGO_TARGET_DIR"] = f"{ROOT}/target/outside-plugins"
    script = "".join(re.findall(r"^```sh\n(.*?)^```", readme, re.MULTILINE | re.DOTALL))
    assert (
        "ok" in run("bash", "-euc", script + "opdock diff dist/pack .", cwd=folder, env=env).split()
    )

    (wheel,) = folder.glob("dist/*.whl")
    install(fresh, wheel)
    script, promised = examples(readme)
    assert run(fresh, "-c", script, env={"HOME": str(tmp_path)}).splitlines() == promised


def test_the_tutorial(fresh, tmp_path):
    for code in blocks("docs/tutorial.md", "(?:c|python)"):
        (tmp_path / code.split()[1]).write_text(code)
    env = {"HOME": str(tmp_path), "PATH": f"{fresh.parent}:/usr/bin:/bin", "PIP_NO_INDEX": "1"}
    # The environment was made without a pip of its own, which saves time.
    pip = f'pip() {{ "{sys.executable}" -m pip --python "{fresh}" "$@"; }}\n'
    for commands in blocks("docs/tutorial.md", "sh"):
        shell = ["bash", "-euc", pip + commands]
        done = subprocess.run(shell, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == ("# FAIL" in commands), done.stdout + done.stderr
        printed = iter(done.stdout.splitlines())
        for promised in re.findall(r"  # (.*)", commands):
            assert any(line.startswith(promised) for line in printed), done.stdout


def test_a_wheel_has_types_docs_and_its_plugin(fresh, tmp_path):
    inputs = "x: float32[N], from: int = 1, b: list[float] = [], c: str? = none"
    schema = f"lambda({inputs}) -> (y: float32[N])"
    library = versioned('-DNAME="typed-ops"', f'-DSCHEMA="{schema}"')
    assert command("pack", library, "--wheel", "-o", tmp_path, "--license=MIT").returncode == 0
    install(fresh, *tmp_path.glob("*.whl"))
    script = """
import ast, importlib.metadata, numpy, pathlib, pickle, typed_ops
x = numpy.zeros(1, "float32")
y: numpy.ndarray = typed_ops.lambda_(x, from_=2)
needs = importlib.metadata.requires("typed_ops")
print(y, typed_ops.plugin.name, hasattr(typed_ops, "other"), needs)
stub = ast.parse(pathlib.Path(typed_ops.__file__ + "i").read_text()).body[-1]
assert isinstance(stub, ast.FunctionDef)
print(str(ast.get_docstring(stub)).splitlines()[0])
pathlib.Path("op.pickle").write_bytes(pickle.dumps(typed_ops.lambda_))
"""
    lines = run(fresh, "-c", script, cwd=tmp_path).splitlines()
    assert lines == ["[1.] typed-ops False ['opdock>=0.1.0']", 'Adds """a\\ number.']
    after = "import pickle; op = pickle.load(open('op.pickle', 'rb')); import typed_ops"
    run(fresh, "-c", f"{after}; assert op is typed_ops.lambda_", cwd=tmp_path)

    (tmp_path / "user.py").write_text(script + "typed_ops.lambda_(x, from_='two')\n")
    mypy = [sys.executable, "-m", "mypy", "--python-executable", fresh, "user.py"]
    found = subprocess.run(mypy, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert ('"from_"' in found, found.count("error:")) == (True, 1), found
