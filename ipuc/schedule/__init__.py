"""The back end's decisions: fusion, tiling, memory and barriers. Gives loop IR."""
