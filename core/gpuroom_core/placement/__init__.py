"""Decide which GPU has room. The server and the commands that run without a server both use this code."""
