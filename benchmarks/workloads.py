"""The rows of the table: a program in `programs/`, how it is fed, and whom it is timed against."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Workload:
    name: str
    program: str
    rivals: tuple[str, ...]
    """Modules in `contenders/`. The fastest counts."""
    unit: str
    target: float | None = None
    params: dict[str, int] = field(default_factory=dict)
    transfers: int = 1
    """How many transfers each input holds in one call."""
    units_per_transfer: int = 1
    classes: int = 10
    """Integer inputs are labels below this. Float inputs are normal."""
    tolerance: float = 1e-4
    """The largest difference from a rival's output, as a fraction of its largest magnitude."""
    model_shape: tuple[int, int] | None = None
    """For a model of `zoo`, which `program` then names: the batch, and the length of a text."""
    replicas: int = 1
    ipus: int | None = None
    contender: str = "ipuc"
    processor: str | None = None
    """What `--target` is given."""


def model(name: str, batch: int = 1, length: int = 0, target: float | None = None) -> Workload:
    row, rivals = f"{name}-{batch}x{length}" if length else name, ("onnxruntime", "openvino")
    return Workload(row, name, rivals, "call", target, model_shape=(batch, length))


def training(
    program: str, rivals: tuple[str, ...], steps: int, target: float, classes: int = 10
) -> Workload:
    # Adam divides by the gradient's own size, so rounding grows from step to step.
    return Workload(
        program, program, rivals, "step", target, transfers=steps, classes=classes, tolerance=1e-3
    )


def scaling(name: str, program: str, rival: str, target: float, **options: Any) -> Workload:
    return replace(training(program, (rival,), 8, target), name=f"scale-{name}", **options)


def resized(workload: Workload, kind: str = "odd", **params: int) -> Workload:
    """At other sizes, a row must reach most of its ratio, and never lose."""
    target = max(1, round(0.8 * (workload.target or 1), 2))
    return replace(workload, name=f"{kind}-{workload.name}", params=params, target=target)


def on_gpu(workload: Workload, target: float) -> Workload:
    rivals = "jax_gpu", "jax_graphs", "torch_graphs", "torch_compile_graphs"
    name = f"gpu-{workload.name}"
    return replace(workload, name=name, rivals=rivals, target=target, processor="cuda")


def matmul(m: int, n: int, k: int, stack: int = 1) -> Workload:
    name = f"{'matmul' if stack == 1 else 'stacked'}-{m}x{n}x{k}"
    sizes = {"m": m, "n": n, "k": k}
    return Workload(name, "matmul", ("numpy", "torch"), "product", 1, sizes, stack)


BOTH = ("jax", "torch")
TRIPS = 20_000
SMALL = [(32, 128, 64), (33, 127, 65)]
LARGE = [
    (16, 1536, 384),
    (257, 255, 253),
    (128, 512, 784),
    (512, 512, 512),
    (1000, 999, 1001),
    (2048, 2048, 2048),
]

ALL = (*BOTH, "torch_compile")

HEADLINE = [
    mlp := training("mlp", ALL, steps=1000, target=2.5),
    recurrence := Workload(
        "recurrence", "recurrence", BOTH, "trip", 3, {"trips": TRIPS}, units_per_transfer=TRIPS
    ),
    deep := training("mlp_deep", ALL, steps=20, target=1.4),
    lstm := training("lstm", BOTH, steps=20, target=2.3),
    cnn := training("cnn", ALL, steps=20, target=2.3),
    gpt := training("gpt", ALL, steps=5, target=1.7, classes=256),
    Workload("add_mul", "add_mul", ("onnxruntime",), "call", 2.5),
    model("minilm", 1, 16, target=2),
    model("minilm", 1, 128, target=1.3),
    model("resnet50", target=1.25),
]
"""The rows of the geometric mean."""

WORKLOADS = [
    *HEADLINE,
    resized(mlp, batch=27, hidden=101),
    resized(deep, batch=101, features=707, hidden=451),
    resized(lstm, length=23, batch=13, features=29, hidden=107),
    resized(cnn, batch=19, side=36, channels=13),
    resized(gpt, layers=3, width=108, length=53, batch=7),
    resized(deep, "large", batch=256, hidden=1024),
    resized(lstm, "large", hidden=256),
    resized(lstm, "batched", batch=64),
    resized(gpt, "large", width=256),
    scaling("pipeline", "stages", "one_thread", 1.7, ipus=2),
    scaling("replicas", "mlp_deep", "one_thread", 1.7, replicas=2),
    scaling("ranks", "mlp_deep", "torch_ddp", 1.5, replicas=2, contender="ipuc_mpi"),
    model("resnet18"),
    model("vit"),
    model("bert", 1, 128),
    model("distilgpt2", 1, 64),
    *(matmul(*sizes) for sizes in SMALL + LARGE),
    *(matmul(*sizes, stack=32) for sizes in SMALL),
]

GPU_WORKLOADS = [
    *(on_gpu(each, 2) for each in (recurrence, mlp, lstm)),
    *(on_gpu(each, 1) for each in (gpt, deep)),
    on_gpu(resized(mlp, batch=27, hidden=101), 1.6),
    on_gpu(resized(lstm, length=23, batch=13, features=29, hidden=107), 1.6),
    on_gpu(resized(gpt, layers=3, width=108, length=53, batch=7), 1),
]
"""Only on request."""
