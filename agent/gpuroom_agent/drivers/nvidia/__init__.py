"""Calls to NVIDIA's management library (NVML)."""
