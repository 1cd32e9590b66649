"""How much arithmetic a program does."""

from ipuc.ir.graph import Region
from ipuc.ops.linear import batch_matmul


def flops_of(region: Region) -> int:
    """Those of a simplified region's products, with the longer branch and one trip of a `while`."""
    total = 0
    for node in region.nodes:
        if node.op is batch_matmul:
            total += 2 * node.outputs[0].type.size * node.inputs[0].type.shape[-1]
        elif node.regions:
            total += max(map(flops_of, node.regions)) * node.attributes.get("count", 1)
    return total
