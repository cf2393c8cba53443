"""The real source. NVML calls can block for ever or crash, so they are made only in child processes."""
