"""Pretrained models as ONNX files: downloaded from Hugging Face by name, and exported once."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contenders import Array

FOLDER = Path(__file__).parents[1] / "build" / "models"


class Model(NamedTuple):
    repository: str
    kind: str
    """Its class in `transformers`, after `AutoModel`."""
    takes_text: bool


MODELS = {
    "minilm": Model("sentence-transformers/all-MiniLM-L6-v2", "", True),
    "bert": Model("google-bert/bert-base-uncased", "", True),
    "distilgpt2": Model("distilbert/distilgpt2", "ForCausalLM", True),
    "resnet18": Model("microsoft/resnet-18", "ForImageClassification", False),
    "resnet50": Model("microsoft/resnet-50", "ForImageClassification", False),
    "vit": Model("google/vit-base-patch16-224", "ForImageClassification", False),
}
EXPORTERS = ("script", "dynamo")


def pretrained(name: str) -> Any:
    import transformers

    kind = getattr(transformers, f"AutoModel{MODELS[name].kind}")
    return kind.from_pretrained(MODELS[name].repository).eval()


def inputs_for(name: str, batch: int, length: int) -> dict[str, Array]:
    """Random ones. All but the first sequence of a batch are padded."""
    random = np.random.default_rng(0)
    if not MODELS[name].takes_text:
        return {"pixel_values": random.standard_normal((batch, 3, 224, 224), np.float32)}
    lengths = np.array([length, *random.integers(1, length, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": random.integers(1000, 20_000, mask.shape) * mask, "attention_mask": mask}


def published_minilm() -> Path:
    """It also takes `token_type_ids`."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def exported(name: str, exporter: str = "script") -> Path:
    """The model through one of PyTorch's exporters, with the batch and the length left open."""
    folder = FOLDER / f"{name}-{exporter}"
    if not folder.exists():
        draft = folder.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        _export(name, exporter, draft / "model.onnx")
        draft.rename(folder)
    return folder / "model.onnx"


def _export(name: str, exporter: str, path: Path) -> None:
    import torch

    inputs, model = inputs_for(name, 2, 16), pretrained(name)
    model.config.use_cache = False
    wrapper = torch.nn.ModuleList([model])
    wrapper.forward = lambda *tensors: model(**dict(zip(inputs, tensors, strict=True)))[0]
    axes = {0: "batch", 1: "length"} if MODELS[name].takes_text else {0: "batch"}
    if exporter == "dynamo":
        options: Any = {"dynamic_shapes": ((axes,) * len(inputs),)}
    else:
        options = {"dynamic_axes": dict.fromkeys(inputs, axes), "dynamo": False}
    examples = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(
        wrapper.eval(), examples, path, input_names=[*inputs], verbose=False, **options
    )


def exported_with_cache() -> Path:
    """One step of distilgpt2: from a token and the keys and values so far, to the next of both."""
    import torch

    if (path := FOLDER / "distilgpt2-cached.onnx").exists():
        return path
    model = pretrained("distilgpt2")
    core, wrapper = model.transformer, torch.nn.ModuleList([model])

    def step(token: Any, *pasts: Any) -> tuple[Any, ...]:
        h, cache = core.wte(token) + core.wpe.weight[pasts[0].size(2)], list[Any]()
        for layer, keys, values in zip(core.h, pasts[::2], pasts[1::2], strict=True):
            q, k, v = layer.attn.c_attn(layer.ln_1(h)).view(3, 1, 12, 1, 64)
            cache += torch.cat([keys, k], 2), torch.cat([values, v], 2)
            mixed = torch.nn.functional.scaled_dot_product_attention(q, *cache[-2:])
            h = h + layer.attn.c_proj(mixed.view(1, 1, -1))
            h = h + layer.mlp(layer.ln_2(h))
        return model.lm_head(core.ln_f(h)).argmax(-1), *cache

    wrapper.forward, names = step, [f"past{number}" for number in range(2 * len(core.h))]
    examples = torch.tensor([[464]]), *(torch.zeros(1, 12, 3, 64) for _ in names)
    options: Any = {"dynamic_axes": {name: {2: "length"} for name in names}, "dynamo": False}
    draft = path.with_suffix(".part")
    torch.onnx.export(wrapper.eval(), examples, draft, input_names=["token", *names], **options)
    return draft.rename(path)
