"""Adding a node: the invitation that the server prints, and what `gpuroom join` does with it."""
