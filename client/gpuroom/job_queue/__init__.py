"""`gpuroom queue`: one process that starts a user's queued jobs as room allows."""
