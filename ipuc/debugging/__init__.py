"""Finding a wrong number."""
