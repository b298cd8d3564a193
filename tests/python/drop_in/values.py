"""Prints what the library in use makes of values of every kind."""

import math
from typing import Any

import numpy as np
import tvm_ffi
from tvm_ffi import Array, Dict, List, Map, Shape
from tvm_ffi.dataclasses import Enum, IntEnum, StrEnum, auto, field, py_class
from tvm_ffi.serialization import from_json_graph_str, to_json_graph_str

show = tvm_ffi.get_global_func("ffi.ReprPrint")


@py_class("values.Pair")
class Pair(tvm_ffi.Object):
    a: Any
    b: Any = None


@py_class("values.Shared", structural_eq="dag")
class Shared(tvm_ffi.Object):
    a: Any


@py_class("values.Var", structural_eq="var")
class Var(tvm_ffi.Object):
    kind: Any = None


@py_class("values.Let")
class Let(tvm_ffi.Object):
    pattern: Any = field(structural_eq="def-pattern")
    name: Any = field(structural_eq="def-simple")
    body: Any


@py_class("values.Hooked")
class Hooked(tvm_ffi.Object):
    name: Any
    body: Any

    def __s_equal__(self, other, equal):
        return equal(self.name, other.name, 2, "name") and equal(self.body, other.body, 0, "body")

    def __s_hash__(self, seed, mix):
        return mix(self.body, mix(self.name, seed, 2), 0)


@py_class("values.Plain")
class Plain(tvm_ffi.Object):
    count: int
    scale: float
    flag: bool
    dtype: tvm_ffi.dtype
    device: tvm_ffi.Device
    items: list[int]
    note: str = field(default="unseen", repr=False, structural_eq="ignore")


class Colour(Enum, type_key="values.Colour"):
    red = auto()


class Size(IntEnum, type_key="values.Size"):
    large = 5


class Word(StrEnum, type_key="values.Word"):
    greeting = "hello"


def programs():
    """Each has new variables, all of them defined."""
    n, x, y, shared = Var(), Var(1), Var(2), Shared(1)
    typed = Var(n)
    return [
        Let([x], y, Pair(x, y)),
        Let([x], y, Pair(y, x)),
        Let([typed], None, n),
        Let([n], typed, Map({typed: 1, n: 2})),
        Let([n], typed, Map({typed: 1, n: 3})),
        Let([n], Hooked(typed, typed), typed),
        Hooked(x, Pair(x)),
        Hooked(x, Pair(x, x)),
        Pair(shared, shared),
        Pair(shared, Shared(1)),
        Pair([1, 2], Map({"a": 1})),
        Pair([1], Map({"a": 1})),
        Pair([1], Map({"b": 1})),
    ]


def main():
    plain = Plain(1, 2.5, True, tvm_ffi.dtype("i8"), tvm_ffi.device("cuda", 1), [1])
    stored = [None, True, -1, 2**70, -(2**127), 2.5, -0.0, math.nan, -math.inf]
    stored += ["", "a", "a longer string", b"a", b'longer "bytes"\xff\n', Shape((1, 2)), plain]
    stored += [Array([]), Array([1]), List([1, 1]), Map({3: 4, "a": 2}), Dict({1: Pair(1)})]
    stored += [Colour.red, Size.large, Word.greeting, *programs()]
    for value in stored:
        # JSON leaves it open whether a slash is escaped.
        graph = to_json_graph_str(value).replace("\\/", "/")
        print(show(value), tvm_ffi.structural_hash(value), graph, show(from_json_graph_str(graph)))

    tensor = tvm_ffi.from_dlpack(np.arange(6, dtype="float32").reshape(2, 3))
    for value in [tensor, 1e-5, 123456.7, 1234567.0, 'é😀\x7f\x1b\t\\"']:
        print(
            show(value), tvm_ffi.structural_hash(value), tvm_ffi.structural_hash(value, False, True)
        )

    for a in programs():
        for b in programs():
            print(tvm_ffi.structural_equal(a, b), tvm_ffi.get_first_structural_mismatch(a, b))

    for program in programs():
        seen = []
        note = lambda value, region: seen.append(f"{type(value).__name__}:{region.value}")  # noqa: B023, E731
        tvm_ffi.structural_walk(program, with_def_region_kind=note)
        print(*seen, show(tvm_ffi.structural_map(program, (int, lambda number: number + 10))))


if __name__ == "__main__":
    main()
