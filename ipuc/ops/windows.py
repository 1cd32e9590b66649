"""Sliding windows, which convolution and pooling are built on."""
