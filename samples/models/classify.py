"""Classifies an image with ResNet-50. PyTorch only exports the model, at the first call."""

import argparse
from pathlib import Path

import numpy as np
import transformers
from PIL import Image, ImageOps
from skimage import data

import ipuc

MODEL = "microsoft/resnet-50"
FILE = Path("build/models/resnet50.onnx")
MEAN, SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image", nargs="?", help="by default, scikit-image's photograph of a cat")
path = parser.parse_args().image

if not FILE.exists():
    import torch

    FILE.parent.mkdir(parents=True, exist_ok=True)
    model = transformers.AutoModelForImageClassification.from_pretrained(MODEL).eval()
    names = {"input_names": ["pixels"], "output_names": ["logits"]}
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), FILE, verbose=False, **names)

image = Image.open(path).convert("RGB") if path else Image.fromarray(data.chelsea())
centre = ImageOps.fit(image, (256, 256)).crop((16, 16, 240, 240))
pixels = ((np.asarray(centre) / 255 - MEAN) / SPREAD).transpose(2, 0, 1)

with ipuc.Session(FILE) as session:
    (logits,) = session.run({"pixels": pixels[None]})["logits"]

chances = np.exp(logits - np.logaddexp.reduce(logits))
labels = transformers.AutoConfig.from_pretrained(MODEL).id2label
for best in np.argsort(-chances)[:3]:
    print(f"{chances[best]:6.1%}  {labels[best]}")
