"""The graph IR: immutable SSA graphs with regions, their builder and their verifier."""
