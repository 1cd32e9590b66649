"""Loads bundles, owns threads and memory, feeds streams and reads manifests."""
