"""Sample the real driver. NVML calls can block forever or crash, so only child processes make them."""
