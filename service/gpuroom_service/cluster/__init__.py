"""Change and query the state of the cluster: reports, claims, silent nodes and drains."""
