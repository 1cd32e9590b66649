"""Sentence embeddings with MiniLM, straight from its ONNX file."""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ipuc

MODEL = "Xenova/all-MiniLM-L6-v2"
EXAMPLES = ["A cat sleeps on the sofa.", "The kitten is napping.", "Interest rates rose in May."]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sentences", nargs="*", default=EXAMPLES)
sentences = parser.parse_args().sentences

tokenizer = Tokenizer.from_pretrained(MODEL)
tokenizer.enable_padding()
encoded = tokenizer.encode_batch(sentences)
ids, mask = (np.array([getattr(e, part) for e in encoded]) for part in ("ids", "attention_mask"))

bundle = ipuc.compile(hf_hub_download(MODEL, "onnx/model.onnx"), shapes={"input_ids": ids.shape})
with ipuc.Session(bundle) as session:
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    tokens = session.run(inputs)["last_hidden_state"]

vectors = (tokens * mask[..., None]).sum(1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
print("The similarity of each sentence to the first:")
for sentence, similarity in zip(sentences, vectors @ vectors[0], strict=True):
    print(f"{similarity:5.2f}  {sentence}")
