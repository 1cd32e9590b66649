"""Remote buffers."""
