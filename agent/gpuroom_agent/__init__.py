"""One node's agent: sources, process attribution, tracker, spool and push. Not a public API."""
