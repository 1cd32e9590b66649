ORACLES = {}
APART = ["dot_checkpoint"]
