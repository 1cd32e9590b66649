"""Manifests: YAML files that say how to feed a program, and what to do with its results."""
