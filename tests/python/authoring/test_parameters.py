"""An op's parameters arrive as they were typed, or are refused."""

import json

import pytest
from command_ops import plugin


@pytest.fixture
def run(cli):
    """The command line that prints a parameter `v` of some type."""
    return lambda kind, text: ["run", plugin(cli, "show", f"f(v: {kind}) -> ()"), "f", text]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        *[
            ("str", f"v={it}", it)
            for it in ["007", "", " a=b:c, ", "@x", "-x", '"q"', "[1]", "none"]
        ],
        ("str?", 'v:="none"', "none"),
        ("str?", "v:=null", None),
        ("int?", "v=none", None),
        ("int", f"v={-(2**63)}", -(2**63)),
        ("float", "v=-1e-5", -1e-5),
        ("float", f"v={10**23}", 1e23),
        ("bool", "v=True", True),
        ("list[int]", "v=[1, -2]", [1, -2]),
        ("list[int]", "v=1,", [1]),
        ("list[int]", "v=", []),
        ("list[float]", "v=[1,.5]", [1.0, 0.5]),
        ("list[str]", "v=x[0],y[1]", ["x[0]", "y[1]"]),
        ("list[str]", "v=[x[0], y[1]]", ["x[0]", "y[1]"]),
        ("list[str]", "v=[007,1.10,null]", ["007", "1.10", "null"]),
        ("list[str]", "v=it's,,a b", ["it's", "", "a b"]),
        ("list[str]", 'v=["a, b"," ["]', ["a, b", " ["]),
        ("list[str]", "v=[]", []),
    ],
)
def test_a_parameter_arrives_as_typed(cli, run, kind, text, expected):
    assert repr(json.loads(cli(*run(kind, text)).splitlines()[0])) == repr(expected)


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        *[
            ("list[str]", it, "write JSON")
            for it in ["['a','b']", '"a,b"', "a, b", "a,", "x[0,1]", "[a],[b]", "[[a]]", '["a",]']
        ],
        ("str?", "none", "v:=null"),
        ("str", "caf\udce9", "not UTF-8"),
        ("int", str(2**63), "does not fit"),
        ("int", "true", "expected int"),
        ("list[int]", "[[1,2]", "expected int"),
        ("list[int]", "[[1],[2]]", "expected int"),
        ("float", "1e999", "would become inf"),
        ("float", str(2**53 + 1), "would become"),
        ("list[float]", "[1,1e-999]", "would become 0.0"),
        pytest.param("list[dtype]", "int8," + "x" * 50_000, "unknown dtype", id="long item"),
        pytest.param("int", "+" + "9" * 2000, "does not fit", id="long integer"),
    ],
)
def test_a_parameter_that_would_change_is_refused(cli, run, kind, text, reason):
    error = cli.fails(*run(kind, f"v={text}"))
    assert reason in error and len(error) < 1000


def test_bench_takes_a_size_in_place_of_a_default(cli):
    ops = plugin(cli, "nothing", "f(x: float32[n], n: int = 4) -> ()")
    assert "float32[7]" in cli("bench", ops, "f", "--dim=n=7", "--backend=cpu", "--time=0")
