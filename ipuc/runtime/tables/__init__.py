"""Tables of numbers in CSV and TSV files."""

from pathlib import Path


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")
