"""The decisions that differ for a GPU, where a worker is a block of threads."""
