"""The agent that runs on each node: sources, process attribution, the spool and report sending. Not a public API."""
