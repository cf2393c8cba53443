"""The parts of `gpuroom top`."""
