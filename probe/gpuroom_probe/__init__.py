"""What runs inside a job. It needs only the standard library of Python 3.8, and it only observes and writes records.

The one exception is the cap that `run --limit` asks for. `gpuroom_core.wire.probe` describes the records.

Once the script has started, an import could run a file of the user's, such as a `json.py` beside the script. So the
modules that work without PyTorch import only what is built in or loaded at Python's start. The others (`allocator` and
what it needs) import only what PyTorch has imported before them.
"""
