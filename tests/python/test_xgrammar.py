"""The example runs the library from XGrammar's wheel with nothing else installed."""

import subprocess


def test_the_example_decodes_what_the_schema_allows(cargo_build, test_env):
    example = cargo_build("-p", "opdock", "--example", "xgrammar")
    library = test_env / "libs/libxgrammar_bindings.so"
    result = subprocess.run([example, library], env={}, check=True, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1] == '{"age": 42}'
