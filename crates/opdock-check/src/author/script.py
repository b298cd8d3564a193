"""Answers the checker's questions with an author's functions.

A message is the length of its JSON in 8 bytes, that JSON, and the bytes of the arrays in it.
"""

import json
import os
import runpy
import sys
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

ARRAY = "opdock.array"


def decode(message: bytes) -> Any:
    start = 8 + int.from_bytes(message[:8], "little")

    def array(found: dict[str, Any]) -> Any:
        if ARRAY not in found:
            return found
        dtype, shape, first, end = found[ARRAY]
        return np.frombuffer(message[start + first : start + end], dtype).reshape(shape).copy()

    return json.loads(message[8:start], object_hook=array)


def exact(value: object) -> object:
    """Writes each integer from 2^63 up as text, as the checker's JSON parser would round it."""
    if isinstance(value, dict):
        return {key: exact(it) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [exact(it) for it in value]
    is_large = isinstance(value, int | np.integer) and int(value) >= 2**63
    return {"opdock.unsigned": str(value)} if is_large else value


def encode(value: object) -> bytes:
    data = bytearray()

    def describe(other: object) -> object:
        if isinstance(other, np.generic):
            return other.item()
        if isinstance(other, np.dtype | type):
            return np.dtype(other).name
        array = np.asarray(other)
        if array.dtype.kind in "OSU":
            raise TypeError(
                f"a {type(other).__name__} is neither an array of numbers nor a parameter"
            )
        first = len(data)
        data.extend(array.astype(array.dtype.newbyteorder("="), copy=False).tobytes())
        return {ARRAY: [array.dtype.name, array.shape, first, len(data)]}

    text = json.dumps(exact(value), default=describe).encode()
    return len(text).to_bytes(8, "little") + text + data


def respond(functions: Mapping[str, Any], question: str, op: str, inputs: list[Any]) -> object:
    if question == "names":
        return [name for name, it in functions.items() if callable(it) or isinstance(it, list)]
    if question == "cases":
        cases = functions[op]() if callable(functions[op]) else functions[op]
        if isinstance(cases, tuple | dict | np.ndarray) or cases is None:
            raise TypeError("it must yield its cases, or return a list of them")
        return list(cases)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = functions[op](*inputs)
    is_several = (
        isinstance(result, tuple)
        or isinstance(result, list)
        and all(isinstance(it, np.ndarray) for it in result)
        and result
    )
    results = [] if result is None else result if is_several else [result]
    return inputs, [it if it is None else np.asarray(it) for it in results]


def explain(error: BaseException) -> bytes:
    places = [it for it in traceback.extract_tb(error.__traceback__) if it.filename[0] != "<"]
    place = f" at {os.path.basename(places[0].filename)}:{places[0].lineno}" if places else ""
    return encode({"error": [type(error).__name__, f"{type(error).__name__}{place}: {error}"]})


def answer(functions: Mapping[str, Any], message: bytes) -> bytes:
    try:
        return encode({"answer": respond(functions, *decode(message))})
    except Exception as error:
        return explain(error)


def main(path: str) -> None:
    """Serves the file at `path` through the standard input and output, which it cannot use."""
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    functions, failure = {}, None
    try:
        functions = runpy.run_path(path)
    except Exception as error:
        failure = explain(error)
    while length := int.from_bytes(questions.read(8), "little"):
        message = questions.read(length)
        reply = failure or answer(functions, message)
        answers.write(len(reply).to_bytes(8, "little") + reply)
        answers.flush()


if __name__ == "__main__":
    main(sys.argv[1])
