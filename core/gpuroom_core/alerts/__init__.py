"""Alert rules: pure functions from a node's reading to findings, and the engine that turns those into alerts."""
