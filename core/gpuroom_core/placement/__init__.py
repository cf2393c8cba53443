"""Which GPU has room. The server and the serverless commands decide with this same code."""
