"""Sort, filter and cut the rows of `gpuroom top`, on the server or in the command."""
