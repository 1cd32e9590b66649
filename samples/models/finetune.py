"""Fine-tunes all of MiniLM, under a new head, to tell praise from complaint."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ipuc

MODEL = "Xenova/all-MiniLM-L6-v2"
FOLDER = Path("build/models/finetune")

# Made up for this sample: every second one is praise.
TRAINING = [
    "It broke on the second day.",
    "Works like a charm.",
    "A waste of money.",
    "I would gladly buy it again.",
    "The battery is hopeless.",
    "Sturdy, quiet and easy to use.",
    "Support never answered me.",
    "Better than I had hoped.",
    "Cheap plastic that rattles.",
    "It has served me well for years.",
    "Noisy, slow and badly made.",
    "A pleasure to use.",
    "I sent it back.",
    "Worth every penny.",
    "The worst kettle I have owned.",
    "Solid and well designed.",
]
UNSEEN = ["Flimsy and loud.", "I love it.", "It stopped working.", "An excellent purchase."]


def compiled(batch=4, length=16):
    FOLDER.mkdir(parents=True, exist_ok=True)
    command = [Path(sys.executable).with_name("ipuc"), "import"]
    command += [hf_hub_download(MODEL, "onnx/model.onnx"), "-o", FOLDER / "minilm.ipuir"]
    subprocess.run([*command, "--shape", f"input_ids={batch}x{length}"], check=True)
    program = shutil.copy(Path(__file__).with_suffix(".ipuir"), FOLDER)
    return ipuc.compile(program, {"batch": batch, "length": length})


def encoded(sentences):
    tokenizer = Tokenizer.from_pretrained(MODEL)
    tokenizer.enable_padding(length=16)
    rows = tokenizer.encode_batch(sentences)
    return {
        "ids": np.array([r.ids for r in rows]),
        "mask": np.array([r.attention_mask for r in rows]),
    }


if __name__ == "__main__":
    data = encoded(TRAINING) | {"labels": np.arange(len(TRAINING)) % 2}
    with ipuc.Session(compiled()) as session:
        for epoch in range(1, 6):
            print(f"epoch {epoch}: loss {session.run(data)['loss'].mean():.3f}")
        guesses = session.run(encoded(UNSEEN), "predict")["guesses"]
    for sentence, guess in zip(UNSEEN, guesses, strict=True):
        print(f"{['complaint', 'praise'][guess]:9}  {sentence}")
