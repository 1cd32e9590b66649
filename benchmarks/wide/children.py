"""What the processes of the wide rows do. Each imports only its own contender."""

import importlib
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.wide.measures import best_of

BATCH, LENGTH = 8, 64
TOKENS = 64


def _unpickled(path: str) -> Any:
    return pickle.loads(Path(path).read_bytes())


def compile_in_ipuc(program: str) -> float:
    import ipuc
    import ipuc.compiler.backend

    return best_of(lambda: ipuc.compile(program), 1)


def compile_in_jax(case: str) -> float:
    """The first call, less a later one."""
    from benchmarks.contenders.jax import prepare

    call = prepare(_unpickled(case))
    return best_of(call, 1) - best_of(call, 2)


def call_twice(contender: str, case: str) -> str:
    call = importlib.import_module(f"benchmarks.contenders.{contender}").prepare(_unpickled(case))
    call(), call()
    return "done"


def first_result_in_onnxruntime(model: str, inputs: str, output: str) -> str:
    import onnxruntime

    np.save(output, onnxruntime.InferenceSession(model).run(None, dict(np.load(inputs)))[0])
    return "done"


def _sentences() -> dict[str, Any]:
    ids = np.random.default_rng(0).integers(1000, 20_000, (BATCH, LENGTH))
    return {"ids": ids, "mask": np.ones_like(ids), "labels": ids[:, 0] % 2}


def fine_tune_in_ipuc(bundle: str) -> float:
    import ipuc

    session, inputs = ipuc.Session(bundle), _sentences()
    return best_of(lambda: session.run(inputs), 10)


def fine_tune_in_torch() -> float:
    import torch

    from benchmarks import zoo

    model, head = zoo.pretrained("minilm"), torch.nn.Linear(384, 2, bias=False)
    model.pooler = None
    optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], 5e-5, fused=True)
    ids, mask, labels = map(torch.from_numpy, _sentences().values())

    def step() -> None:
        optimizer.zero_grad()
        pooled = (model(ids, mask)[0] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        torch.nn.functional.cross_entropy(head(pooled), labels).backward()
        optimizer.step()

    return best_of(step, 10)


def generate_in_ipuc() -> float:
    generate = importlib.import_module("samples.models.generate").generator(TOKENS)
    return best_of(lambda: generate([464])) / (TOKENS - 1)


def generate_in_onnxruntime(file: str) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    _, *pasts = (each.name for each in session.get_inputs())

    def generate() -> None:
        token, cache = np.array([[464]]), [np.zeros((1, 12, 0, 64), np.float32)] * len(pasts)
        for _ in range(1, TOKENS):
            token, *cache = session.run(
                None, {"token": token} | dict(zip(pasts, cache, strict=True))
            )

    return best_of(generate) / (TOKENS - 1)


def load_table_in_numpy(table: str) -> str:
    np.loadtxt(table, np.float32, delimiter=",", skiprows=1)
    return "done"
