"""Speed beyond one warm call: compiling, starting, memory, feeding, and sharing a machine."""
