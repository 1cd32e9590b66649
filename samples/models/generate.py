"""Greedy text generation with distilgpt2, through gpt2.ipuir."""

import argparse
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import ipuc

MODEL = "distilbert/distilgpt2"
WEIGHTS = Path("build/models/distilgpt2.safetensors").absolute()
LAYERS = 6


def stack_weights():
    """One array for all layers, and one for each norm's weight and bias."""
    published = load_file(hf_hub_download(MODEL, "model.safetensors"))

    def part(name):
        if "ln_" in name:
            return np.stack(
                [published[f"transformer.{name}.{each}"] for each in ("weight", "bias")]
            )
        return published[f"transformer.{name}"]

    products = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
    names = ["ln_1", "ln_2", *(f"{p}.{each}" for p in products for each in ("weight", "bias"))]
    stacked = {name: np.stack([part(f"h.{n}.{name}") for n in range(LAYERS)]) for name in names}
    WEIGHTS.parent.mkdir(parents=True, exist_ok=True)
    save_file(
        stacked | {name: part(name) for name in ("wte.weight", "wpe.weight", "ln_f")}, WEIGHTS
    )


def generator(length):
    """A function from the tokens of a prompt to `length` tokens."""
    if not WEIGHTS.exists():
        stack_weights()
    params = {"weights": str(WEIGHTS), "length": length}
    session = ipuc.Session(ipuc.compile(Path(__file__).with_name("gpt2.ipuir"), params))
    return lambda ids: session.run({"prompt": [*ids, *[-1] * (length - len(ids))]})["tokens"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The city of Paris is known for its")
    parser.add_argument("--tokens", type=int, default=24, help="how many to add")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained(MODEL)
    ids = tokenizer.encode(options.prompt).ids
    generate = generator(len(ids) + options.tokens)
    print(tokenizer.decode(generate(ids)))
    start = time.perf_counter()
    generate(ids)
    print(f"({options.tokens / (time.perf_counter() - start):.0f} tokens a second, once warm)")
