"""The types that agents, servers and clients exchange. Their field names never change."""
