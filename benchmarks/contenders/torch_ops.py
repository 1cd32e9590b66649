"""The ops that PyTorch lacks, written in it with whole-tensor operations."""

import math

import torch

from benchmarks.contenders.torch_models import Tensor


def fps(x: Tensor, count: int) -> Tensor:
    columns, picks = x.T.contiguous(), [torch.tensor(0)]
    nearest = torch.full([len(x)], math.inf)
    for _ in range(count - 1):
        nearest = nearest.minimum((columns - x[picks[-1], :, None]).square_().sum(0))
        picks.append(nearest.argmax())
    return torch.stack(picks)


def ctc(probs: Tensor, width: int) -> Tensor:
    """The best path's score, with class 0 as the blank. A hash stands for each prefix."""
    batch, classes = probs.shape[1:]
    blank, label = torch.full([2, batch, width], -math.inf)
    blank[:, 0] = 0
    prefix, last = torch.zeros([2, batch, width], dtype=torch.long)
    parent = prefix - 1
    for step in probs:
        score = blank.logaddexp(label)
        repeats = last[..., None] == torch.arange(classes)
        longer = torch.where(repeats, blank[..., None], score[..., None]) + step[:, None]
        is_live = score > -math.inf
        is_child = (parent[..., None] == prefix[:, None]) & is_live[:, None] & is_live[..., None]
        has_parent, origin = is_child.max(2)
        twin = torch.where(has_parent, origin * classes + last, 0)
        inherited = longer.flatten(1).gather(1, twin).where(has_parent, -math.inf)
        blank, label = score + step[:, :1], (label + step.gather(1, last)).logaddexp(inherited)
        longer.flatten(1).scatter_(1, twin, -math.inf)
        longer[..., 0] = blank.logaddexp(label)
        best, places = longer.flatten(1).topk(width)
        origin, new = places // classes, places % classes
        blank, label, prefix, parent, last = (
            part.gather(1, origin) for part in (blank, label, prefix, parent, last)
        )
        stays = new == 0
        blank, label, last = (
            blank.where(stays, -math.inf),
            label.where(stays, best),
            last.where(stays, new),
        )
        parent, prefix = parent.where(stays, prefix), prefix.where(stays, prefix * 1_000_003 + new)
    return blank.logaddexp(label)[:, :1]


def roi_align(x: Tensor, boxes: Tensor, bins: int, ratio: int) -> Tensor:
    """For one image, and boxes inside it."""
    corners, spans = boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
    grids = (spans / bins).ceil().int() if not ratio else torch.full([len(boxes), 2], ratio)
    pooled = x.new_empty([len(boxes), x.shape[1], bins, bins])
    for grid in grids.unique(dim=0):
        members, (across, down) = (grids == grid).all(1), grid.tolist()
        steps = [(torch.arange(bins * n) + 0.5) / (bins * n) for n in (across, down)]
        unit = torch.stack(torch.meshgrid(steps, indexing="xy"), -1)
        places = corners[members, None, None] + unit * spans[members, None, None]
        places = places.flatten(0, 1)[None] * (2 / (x.shape[-1] - 1)) - 1
        samples = torch.nn.functional.grid_sample(x, places, "bilinear", "border", True)
        means = torch.nn.functional.avg_pool2d(samples, (down, across))
        pooled[members] = means[0].unflatten(1, (-1, bins)).transpose(0, 1)
    return pooled
