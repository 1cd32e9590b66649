"""Pictures of programs. `drawing` says what is in one, and `dot` how that looks in Graphviz."""
