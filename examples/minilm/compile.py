"""Compile all-MiniLM-L6-v2 with TVM. Usage: compile.py FOLDER

Needs the packages apache-tvm, huggingface_hub and onnx. Writes minilm.so (90 MB) and vocab.txt,
and links libtvm_runtime.so to the one in TVM's package.
"""

import json
import sys
from pathlib import Path

import onnx
import tvm
from huggingface_hub import hf_hub_download
from tvm.relax.frontend.onnx import from_onnx

MODEL = "Xenova/all-MiniLM-L6-v2"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
LENGTH = 32


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    (folder / "vocab.txt").write_text("\n".join(sorted(ids, key=ids.__getitem__)), encoding="utf-8")

    graph = onnx.load(hf_hub_download(MODEL, "onnx/model.onnx"))
    module = from_onnx(graph, shape_dict={name: [1, LENGTH] for name in INPUTS})
    tvm.compile(module, "llvm").export_library(str(folder / "minilm.so"))

    runtime = folder / "libtvm_runtime.so"
    runtime.unlink(missing_ok=True)
    runtime.symlink_to(Path(tvm.__file__).parent / "lib" / runtime.name)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
