"""The processors that code can be built for."""

import llvmlite.binding as llvm

from ipuc.bundle.host import CUDA_TRIPLE, host_features, host_triple
from ipuc.errors import Error, nearest
from ipuc.loops.target import Gpu, Target

_X86_V1 = ("sse", "sse2")
_X86_V2 = (*_X86_V1, "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_X86_V3 = (*_X86_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2")
_X86_V4 = (*_X86_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_X86_BF16 = (*_X86_V4, "prfchw", "avx512bf16")
_ARM = ("neon", "fp-armv8")

_FAMILIES = [
    ("x86_64", _X86_V1, "x86-64"),
    ("x86_64", _X86_V2, "x86-64-v2 nehalem westmere"),
    ("x86_64", _X86_V3, "x86-64-v3 haswell"),
    ("x86_64", (*_X86_V3, "prfchw"), "broadwell skylake alderlake raptorlake meteorlake"),
    ("x86_64", (*_X86_V3, "prfchw"), "znver1 znver2 znver3"),
    ("x86_64", _X86_V4, "x86-64-v4"),
    ("x86_64", (*_X86_V4, "prfchw"), "skylake-avx512 cascadelake icelake-client icelake-server"),
    ("x86_64", (*_X86_V4, "prfchw"), "tigerlake"),
    ("x86_64", _X86_BF16, "sapphirerapids emeraldrapids graniterapids znver4 znver5"),
    ("aarch64", _ARM, "aarch64 cortex-a72 cortex-a76 neoverse-n1 neoverse-n2 neoverse-v1"),
    ("aarch64", _ARM, "neoverse-v2 apple-m1 apple-m2 apple-m3 apple-m4"),
]
_KNOWN = {cpu: (arch, features) for arch, features, cpus in _FAMILIES for cpu in cpus.split()}
_GPUS = {"cuda": Gpu(), "cuda+tf32": Gpu(allows_tf32=True)}


def find_target(name: str | None = None) -> Target:
    """The target of this name, or by default the CPU that this process runs on."""
    if name in _GPUS:
        features = ("sm_75", "ptx81")
        return Target(CUDA_TRIPLE, name, features, 16, 32, converts_half=True, gpu=_GPUS[name])
    if name not in (None, "native"):
        if name not in _KNOWN:
            names = [*_KNOWN, *_GPUS]
            hint = nearest(name, names) or f"the targets are {', '.join(names)}"
            raise Error(f"there is no target `{name}`", hint=hint)
        return _describe(name, *_KNOWN[name])
    present, host = host_features(), host_triple().split("-")[0]
    usable = [each for arch, each, _ in _FAMILIES if arch == host and present.issuperset(each)]
    if not usable:
        raise Error(f"ipuc builds code for x86-64 and AArch64, and this CPU is {host}")
    return _describe(llvm.get_host_cpu_name(), host, max(usable, key=len))


def _describe(cpu: str, arch: str, features: tuple[str, ...]) -> Target:
    wide = "avx512f" in features
    return Target(
        triple=f"{arch}-{host_triple().split('-', 1)[1]}",
        cpu=cpu,
        features=features,
        vector_bytes=64 if wide else 32 if "avx2" in features else 16,
        registers=32 if wide or "neon" in features else 16,
        converts_half="f16c" in features or "neon" in features,
        dots_pairs="avx512bf16" in features,
    )
