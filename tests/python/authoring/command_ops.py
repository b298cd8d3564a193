"""Makes ops for the tests that run them through the command."""

import json
from pathlib import Path

KERNELS = Path(__file__).resolve().parents[2] / "fixtures/ops/command.c"


def plugin(cli, kernel, schema):
    """Writes a manifest that gives a schema to one of the kernels."""
    head = f'format = 1\nname = "ops"\nversion = "1.0.0"\nlibrary = "{cli("build", KERNELS)}"\n'
    op = f'[[op]]\nschema = {json.dumps(schema)}\nkernels = {{ cpu = "{kernel}" }}\n'
    return cli.write("ops.toml", head + op)
