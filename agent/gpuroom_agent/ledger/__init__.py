"""The claims folder: the one place where every launch on a node, and its agent, can see every claim on it."""
