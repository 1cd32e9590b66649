"""The NumPy evaluator: what a program means."""
