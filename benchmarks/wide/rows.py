"""Each row is a function from an empty folder to some lines of the table."""

import json
import pickle
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import ipuc
from benchmarks import zoo
from benchmarks.race import PROGRAMS, case_of
from benchmarks.wide import children
from benchmarks.wide.measures import IPUC, IPURUN, Line, cost_of, in_process, in_turns
from benchmarks.workloads import HEADLINE, Workload

_TRAINING = {each.name: each for each in HEADLINE if each.unit == "step"}
_SAMPLES = PROGRAMS.parents[1] / "samples"


def _pickled(workload: Workload, folder: Path) -> Path:
    (path := folder / "case.pickle").write_bytes(pickle.dumps(case_of(workload, folder)))
    return path


def compiling(folder: Path) -> Iterator[Line]:
    for name, workload in _TRAINING.items():
        ours = in_process(children.compile_in_ipuc, PROGRAMS / f"{name}.ipuir")
        a, b = in_turns([ours, in_process(children.compile_in_jax, _pickled(workload, folder))], 3)
        yield Line(f"compiling {name}", "s", a.seconds, "jax", b.seconds, 1)
    for layers in (500, 5000):
        body = "".join(f"x <- tanh(x @ w + {n}) * 0.5\n" for n in range(layers))  # All differ.
        (path := folder / "long.ipuir").write_text(
            "h2d_stream x: f32[32, 64]\nd2h_stream y: f32[32, 64]\nvar w: f32[64, 64] = normal()\n"
            f"graph main {{\nx = host_load(x)\n{body}host_store(y, x)\n}}"
        )
        (cost,) = in_turns([in_process(children.compile_in_ipuc, path)], 1)
        yield Line(f"compiling {4 * layers:,} ops", "s", cost.seconds)


def starting(folder: Path) -> Iterator[Line]:
    model, inputs = zoo.published_minilm(), zoo.inputs_for("minilm", 1, 16)
    inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
    np.savez(feed := folder / "inputs.npz", allow_pickle=False, **inputs)
    ipuc.compile(model, shapes={"input_ids": (1, 16)}).save(bundle := folder / "model.ipux")
    ours = [IPURUN, str(bundle), "-o", str(folder), *(f"-i{name}={feed}" for name in inputs)]
    theirs = in_process(children.first_result_in_onnxruntime, model, feed, folder / "y.npy")
    a, b = in_turns([ours, theirs], 9)
    yield Line("MiniLM's first result", "s", a.seconds, "onnxruntime", b.seconds, 1.3)
    yield Line("its peak of memory", "MiB", a.megabytes, "onnxruntime", b.megabytes, 1)


def memory(folder: Path) -> Iterator[Line]:
    case = _pickled(replace(_TRAINING["gpt"], params={"batch": 80}, transfers=2), folder)
    a, b = in_turns([in_process(children.call_twice, name, case) for name in ("ipuc", "torch")], 1)
    yield Line("training gpt, batch 80", "MiB", a.megabytes, "torch", b.megabytes, 2)


def generating(folder: Path) -> Iterator[Line]:
    theirs = in_process(children.generate_in_onnxruntime, zoo.exported_with_cache())
    a, b = in_turns([in_process(children.generate_in_ipuc), theirs], 3)
    yield Line("a token of distilgpt2", "ms", 1e3 * a.seconds, "onnxruntime", 1e3 * b.seconds, 1)


def tuning(folder: Path) -> Iterator[Line]:
    shape = f"input_ids={children.BATCH}x{children.LENGTH}"
    cost_of(
        [IPUC, "import", zoo.published_minilm(), "--shape", shape, "-o", folder / "minilm.ipuir"]
    )
    program = shutil.copy(_SAMPLES / "models/finetune.ipuir", folder)
    sizes = {"batch": children.BATCH, "length": children.LENGTH}
    ipuc.compile(program, sizes).save(bundle := folder / "tune.ipux")
    ours = in_process(children.fine_tune_in_ipuc, bundle)
    a, b = in_turns([ours, in_process(children.fine_tune_in_torch)], 3)
    yield Line("fine-tuning MiniLM, 8x64", "ms", 1e3 * a.seconds, "torch", 1e3 * b.seconds, 1.4)


def feeding(folder: Path) -> Iterator[Line]:
    (program := folder / "sum.ipuir").write_text(
        "h2d_stream x: f32[100, 50]\nd2h_stream y: f32[]\n"
        "graph main { host_store(y, sum(host_load(x))) }"
    )
    ipuc.compile(program).save(bundle := folder / "sum.ipux")
    np.lib.format.open_memmap(array := folder / "x.npy", "w+", np.float32, (50_000_000, 50))
    cost = cost_of([IPURUN, bundle, f"-ix={array}"])  # The file is sparse.
    yield Line("feeding a 10 GB .npy", "MiB", cost.megabytes)
    rows = np.random.default_rng(0).normal(size=(200_000, 50))
    header = ",".join(f"x{number}" for number in range(50))
    np.savetxt(table := folder / "x.csv", rows, "%.6g", ",", header=header, comments="")
    a, b = in_turns(
        [[IPURUN, bundle, f"-ix={table}"], in_process(children.load_table_in_numpy, table)]
    )
    yield Line("feeding a 90 MB .csv", "s", a.seconds, "numpy.loadtxt", b.seconds, 1)


def commands(folder: Path) -> Iterator[Line]:
    program, model = folder / "bert.ipuir", zoo.exported("bert")
    for name, *arguments in (
        ("import", model, "--shape", "input_ids=1x128", "-o", program),
        ("check", program),
        ("fmt", program),
        ("viz", program, "-o", folder / "bert.dot"),
        ("compile", program),
    ):
        yield Line(f"ipuc {name} on BERT-base", "s", cost_of([IPUC, str(name), *arguments]).seconds)


def sharing(folder: Path) -> Iterator[Line]:
    def slowest(name: str, count: int) -> float:
        command = [IPURUN, str(PROGRAMS / f"{name}.ipuir"), "--bench", "--json"]
        runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
        reports = [json.loads(each.communicate()[0])["bench"]["main"] for each in runs]
        return float(max(each["median"] for each in reports))

    for name in ("mlp", "lstm", "gpt"):
        alone, together = slowest(name, 1), slowest(name, 2)
        yield Line(f"{name}, two at once", "ms", 1e3 * together, "alone", 1e3 * alone, 0.4)


_ALL = compiling, starting, memory, generating, tuning, feeding, commands, sharing
ROWS: dict[str, Callable[[Path], Iterator[Line]]] = {f"wide-{row.__name__}": row for row in _ALL}
