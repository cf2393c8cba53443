"""`doctor --verify`: compare what gpuroom sees with a real CUDA job and with nvidia-smi."""
