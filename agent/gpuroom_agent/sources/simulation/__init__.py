"""Simulated nodes. Their reports are always marked, and a server with real data refuses them."""
