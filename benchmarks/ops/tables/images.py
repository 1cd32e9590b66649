"""Convolution, pooling, resizing and boxes."""

from benchmarks.ops.rows import Op

IMAGES = {"b": 2, "c": 8, "s": 14}, {"b": 8, "c": 64, "s": 56}
SOUNDS = {"b": 2, "c": 8, "s": 100}, {"b": 8, "c": 128, "s": 2000}
VOLUMES = {"b": 1, "c": 4, "s": 8}, {"b": 2, "c": 32, "s": 24}
BOXES = {"b": 1, "c": 8, "s": 14, "r": 4}, {"b": 1, "c": 256, "s": 50, "r": 128}

X = "x: f32[b, c, s, s]"
ROIS = f"{X}; corner: f32[r, 2] < s / 2; extent: f32[r, 2] < s / 2"


def conv(name: str, kernel: str, options: str, op: str = "conv", x: str = X) -> Op:
    sizes = {2: SOUNDS, 3: IMAGES, 4: VOLUMES}[x.count(",")]
    theirs = f"F.{op}{x.count(',') - 1}d(x, w, {options})"
    operands = f"{x}; w: f32[{kernel}]"
    return Op(f"convolution-{name}", operands, sizes, f"{op}(x, w, {options})", theirs, "x w")


def resize(mode: str, theirs: str) -> Op:
    calls = f'interpolate(x, 2, mode="{mode}")', f'F.interpolate(x, None, 2, "{theirs}")'
    return Op(f"images-{mode}", X, IMAGES, *calls, "x")


def roi_align(name: str, ratio: int) -> Op:
    boxes = "([corner, corner + extent], 1)"
    ours = f"roi_align(x, concat{boxes}, zeros(i32[{{r}}]), 7, 1, {ratio})"
    theirs = f"roi_align(x, torch.cat{boxes}, 7, {ratio})"
    return Op(f"boxes-{name}", ROIS, BOXES, ours, theirs, "x")


# fmt: off
OPS = [
    conv("plain", "c, c, 3, 3", "padding=1"),
    conv("pointwise", "2 * c, c, 1, 1", "padding=0"),
    conv("strided", "2 * c, c, 3, 3", "stride=2, padding=1"),
    conv("dilated", "c, c, 3, 3", "dilation=2, padding=2"),
    conv("grouped", "c, c // 4, 3, 3", "groups=4, padding=1"),
    conv("depthwise", "c, 1, 3, 3", "groups={c}, padding=1"),
    conv("transposed", "c, c // 2, 4, 4", "stride=2, padding=1", "conv_transpose"),
    conv("1d", "c, c, 5", "padding=2", x="x: f32[b, c, s]"),
    conv("3d", "c, c, 3, 3, 3", "padding=1", x="x: f32[b, c, s, s, s]"),
    Op("pooling-max", X, IMAGES, "max_pool(x, 3, 2, 1)", "F.max_pool2d(x, 3, 2, 1)", "x"),
    Op("pooling-average", X, IMAGES, "average_pool(x, 2)", "F.avg_pool2d(x, 2)", "x"),
    resize("nearest", "nearest-exact"),
    resize("linear", "bilinear"),
    resize("cubic", "bicubic"),
    roi_align("fixed", 2),
    roi_align("adaptive", 0),
]
# fmt: on
