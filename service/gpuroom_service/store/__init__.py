"""All of the server's state, in SQLite or PostgreSQL. Replicas share nothing else."""
