"""Sends to a GPU all that this process would compile for its own CPU."""


def use_gpu(patch, kind):
    from ipuc.session import _build

    patch.setattr("ipuc.session._build", lambda x, to, *a, **k: _build(x, to or "cuda", *a, **k))
    patch.setattr("tests.backend.harness.ON_GPU", True)
    if kind == "simulated":
        from tests.cuda import simulator

        simulator.install(patch)
