"""Windows that start at run-time indices."""
