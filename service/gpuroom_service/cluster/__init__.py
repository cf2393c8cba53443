"""Change and query the state of the cluster: reports, claims, node liveness and drains."""
