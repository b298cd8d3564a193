"""The program on the real model, beside transformers. scripts/checks/llm runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import reference

HERE = Path(__file__).parent
PROMPTS = (HERE / "prompts.txt").read_text(encoding="utf-8").splitlines()
END = 2


def run(*args):
    command = ["cargo", "run", "--quiet", "--release", "--locked", "--", *map(str, args)]
    return subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True)


def generate(*args):
    done = run("--json", "--max-tokens=32", *args)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*args):
    done = run(*args)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


@pytest.fixture(scope="module")
def folder():
    """Where the program keeps the model that it has fetched."""
    done = run("--max-tokens=1", "Hi")
    if "fetching" in done.stderr and not os.environ.get("CI"):
        pytest.skip(f"it needs the model from Hugging Face: {done.stderr}")
    assert done.returncode == 0, done.stderr
    return HERE.parent / "target/models" / reference.MODEL


@pytest.fixture(scope="module")
def expected(folder):
    return reference.generate(PROMPTS)


def test_a_batch_gives_the_tokens_of_transformers(expected):
    ours = generate("--ignore-end", *PROMPTS)
    assert [len(ids) for ids in ours["ids"]] == [32] * 5
    assert (ours["ids"], ours["answers"]) == (expected["ids"], expected["answers"])


def test_isolated_ops_give_the_same_tokens(expected):
    assert generate("--isolated", "--ignore-end", *PROMPTS)["ids"] == expected["ids"]


def test_a_sequence_leaves_the_batch_at_its_end(expected):
    cut = [ids[: ids.index(END) + 1] if END in ids else ids for ids in expected["ids"]]
    assert min(map(len, cut)) < max(map(len, cut))
    assert generate(*PROMPTS)["ids"] == cut


def test_one_prompt_from_a_folder_gives_the_same_tokens(folder, expected):
    assert generate("--model", folder, "--ignore-end", PROMPTS[1])["ids"] == [expected["ids"][1]]


def test_it_prints_the_answer(folder):
    assert run(PROMPTS[0]).stdout == "The capital of France is Paris.\n"


def test_the_seed_decides_the_draws(folder):
    def draw(seed):
        return generate("--top-k=40", "--temperature=1.5", f"--seed={seed}", PROMPTS[1])["ids"]

    assert draw(2**64 - 1) == draw(2**64 - 1) != draw(1)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--top-k=0", "Hi"], "1 <= top_k"),
        (["--top-k=2", "--temperature=0", "Hi"], "temperature > 0"),
        (["word " * 9000], "exceed the context of 8192"),
        ([f"--max-tokens={2**64 - 1}", "Hi"], "exceed the context of 8192"),
    ],
    ids=["top-k", "temperature", "prompt", "max-tokens"],
)
def test_bad_options_are_refused(folder, args, message):
    assert message in refusal(*args)


def test_a_missing_folder_is_refused(tmp_path):
    assert "there is no such folder" in refusal("--model", tmp_path / "missing", "Hi")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt2"}, 'model_type = "gpt2", but only "llama" is supported'),
        ({"rope_scaling": {"factor": 8}}, "rope_scaling"),
        ({"num_attention_heads": 0}, "nonzero"),
        ({}, "missing field `hidden_size`"),
    ],
)
def test_an_unsupported_config_is_refused(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **config}))
    assert message in refusal("--model", tmp_path, "Hi")
