"""Work that the host does."""
