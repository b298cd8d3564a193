"""The Python examples in the README and the manual run, and print what they say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pages import editions

ROOT = Path(__file__).resolve().parents[2]


def examples(text):
    """A page's examples as one script, and the output that their comments promise."""
    script = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    promised = re.findall(r"^ *print\(.*  # (.*)$", script, re.MULTILINE)
    assert promised
    return script, promised


@pytest.mark.parametrize(
    "page", editions("README.md", "docs/python.md", "docs/isolation.md", "docs/checking.md")
)
def test_a_page(python, nn_path, tmp_path, monkeypatch, page):
    script, promised = examples((ROOT / page).read_text())
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "libnn.so").symlink_to(nn_path)
    monkeypatch.chdir(tmp_path)
    assert python(script).splitlines() == promised


@pytest.mark.parametrize("page", ["packs", "upgrades"])
def test_a_page_that_starts_with_commands(tmp_path, page):
    text = (ROOT / f"docs/{page}.md").read_text()
    (commands,) = re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    script, promised = examples(text)
    env = os.environ | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    shell = ["bash", "-euc", commands + 'python -c "$0"', script]
    done = subprocess.run(shell, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    lines = done.stdout.splitlines()
    assert lines[-len(promised) :] == promised, done.stderr
    assert set(re.findall(r"  # (.*)", commands)) <= set(lines)


def test_the_page_on_frameworks(nn_path, llm, tmp_path):
    script, promised = examples((ROOT / "docs/frameworks.md").read_text())
    (tmp_path / "libnn.so").symlink_to(nn_path)
    (tmp_path / "libllm.so").symlink_to(llm.path)
    env = os.environ | {"PYTHONPATH": f"{sys.prefix}/transformers"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    if "couldn't connect" in done.stderr and not os.environ.get("CI"):
        pytest.skip("it needs SmolLM2 from Hugging Face")
    assert done.stdout.splitlines() == promised, done.stderr
