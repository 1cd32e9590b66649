"""The rows of the table: a program in `programs/`, how it is fed, and whom it is timed against."""

from dataclasses import dataclass, field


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

WORKLOADS = [
    training("mlp", BOTH, steps=1000, target=2.5),
    Workload(
        "recurrence", "recurrence", BOTH, "trip", 3, {"trips": TRIPS}, units_per_transfer=TRIPS
    ),
    training("mlp_deep", BOTH, steps=20, target=1.4),
    training("lstm", BOTH, steps=20, target=2.3),
    training("cnn", ("torch",), steps=20, target=2.3),
    training("gpt", ("torch",), steps=5, target=1.7, classes=256),
    model("minilm", 1, 16, target=2),
    model("minilm", 1, 128, target=1.3),
    model("resnet50", target=1.25),
    model("resnet18"),
    model("vit"),
    model("bert", 1, 128),
    model("distilgpt2", 1, 64),
    *(matmul(*sizes) for sizes in SMALL + LARGE),
    *(matmul(*sizes, stack=32) for sizes in SMALL),
]
