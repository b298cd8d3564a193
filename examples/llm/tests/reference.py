"""Prints what `generate --json --ignore-end --max-tokens 32` does, by transformers in float32."""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@torch.inference_mode()
def generate(prompts, tokens=32):
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    times = []

    def clock(ids, scores):
        times.append(time.perf_counter())
        return scores

    times.append(time.perf_counter())
    ids = model.generate(
        **batch, max_new_tokens=tokens, do_sample=False, eos_token_id=None, logits_processor=[clock]
    )[:, -tokens:]
    return {
        "answers": tokenizer.batch_decode(ids, skip_special_tokens=True),
        "ids": ids.tolist(),
        "seconds": [end - start for start, end in zip(times, times[1:], strict=False)],
    }


if __name__ == "__main__":
    print(json.dumps(generate(sys.argv[1:])))
