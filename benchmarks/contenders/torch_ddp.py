"""PyTorch's DistributedDataParallel on gloo."""

from functools import partial

from benchmarks.contenders import Call, Case
from benchmarks.ranks import RANKS, in_ranks

prepare = partial(in_ranks, __name__)


def prepare_rank(case: Case, rank: int, folder: str) -> Call:
    import torch

    from benchmarks.contenders.torch import training
    from benchmarks.contenders.torch_models import MODELS

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", None, RANKS, rank)
    model = MODELS[case.program](case.variables)
    module = torch.nn.Module()
    module.weights, module.forward = torch.nn.ParameterList(model.parameters), model.logits
    parallel = torch.nn.parallel.DistributedDataParallel(
        module, gradient_as_bucket_view=True, static_graph=True
    )
    own = {name: array[:, rank].copy() for name, array in case.inputs.items()}
    return training(model._replace(logits=parallel), own)
