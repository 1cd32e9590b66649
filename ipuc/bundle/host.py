"""The CPU that this process runs on, in the terms that a bundle states its needs in."""

import functools

CUDA_TRIPLE = "nvptx64-nvidia-cuda"


@functools.cache
def host_triple() -> str:
    import llvmlite.binding as llvm

    arch, vendor, system = llvm.get_process_triple().split("-", 2)
    # A release number in the system's name would tie a bundle to that release.
    return f"{arch.replace('arm64', 'aarch64')}-{vendor}-{system.rstrip('0123456789.')}"


@functools.cache
def host_features() -> frozenset[str]:
    import llvmlite.binding as llvm

    if host_triple().startswith("aarch64"):
        return frozenset({"neon", "fp-armv8"})  # All have them, and not every system lists them.
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
