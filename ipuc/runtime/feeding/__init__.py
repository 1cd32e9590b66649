"""Host arrays to and from the transfers of streams."""
