"""Pretrained models give what ONNX Runtime, PyTorch and `transformers` give."""

import numpy as np
import onnxruntime
import pytest
import torch
from tokenizers import Tokenizer

import ipuc
from benchmarks import zoo
from benchmarks.race import disagreement
from ipuc.onnx.importer import import_file
from samples.models import finetune, generate


def assert_matches(path, inputs):
    """Returns the names of the ops that it was imported as."""
    shapes = {name: array.shape for name, array in inputs.items()}
    with ipuc.Session(ipuc.compile(path, shapes=shapes)) as session:
        found = list(session.run(inputs).values())
    assert not disagreement(found, onnxruntime.InferenceSession(path).run(None, inputs), 1e-4)
    return {node.op.name for node in import_file(path, shapes).subgraphs[0].body.nodes}


@pytest.mark.parametrize("exporter", zoo.EXPORTERS)
@pytest.mark.parametrize("name", zoo.MODELS)
def test_an_export_with_a_padded_batch(name, exporter):
    ops = assert_matches(zoo.exported(name, exporter), zoo.inputs_for(name, 3, 21))
    assert "resnet" in name or {"attention", "layer_norm", "gelu"} <= ops
    assert ops.isdisjoint({"softmax", "erf", "tanh"})


@pytest.mark.parametrize("shape", [(1, 16), (5, 77)])
def test_the_published_minilm(shape):
    inputs = zoo.inputs_for("minilm", *shape)
    inputs["token_type_ids"] = inputs["input_ids"] % 2
    assert {"attention", "layer_norm", "gelu"} <= assert_matches(zoo.published_minilm(), inputs)


def test_fine_tuning_follows_pytorch():
    data = finetune.encoded(finetune.TRAINING * 5) | {"labels": np.arange(80) % 2}
    with ipuc.Session(finetune.compiled()) as session:
        head = torch.tensor(session.variables["head"], requires_grad=True)
        found = session.run(data)["loss"]
    model, expected = zoo.pretrained("minilm"), []
    groups = [{"params": [head], "lr": 1e-3}, {"params": model.parameters(), "lr": 5e-5}]
    optimizer = torch.optim.Adam(groups)
    for ids, mask, labels in zip(*(torch.tensor(a).split(4) for a in data.values()), strict=True):
        optimizer.zero_grad()
        pooled = (model(ids, mask)[0] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        loss = torch.nn.functional.cross_entropy(pooled @ head, labels)
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    assert len(expected) == 20 and expected[-1] < expected[0] / 4
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_generation_gives_the_tokens_of_transformers():
    generator, model = generate.generator(48), zoo.pretrained("distilgpt2")
    for prompt in ("The best way to learn a language is", "In 1969,"):
        ids = Tokenizer.from_pretrained(generate.MODEL).encode(prompt).ids
        (expected,) = model.generate(torch.tensor([ids]), do_sample=False, max_length=48)
        assert generator(ids).tolist() == expected.tolist()
