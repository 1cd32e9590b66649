"""Times ipuc beside its rivals. `python -m benchmarks --help` says how."""
