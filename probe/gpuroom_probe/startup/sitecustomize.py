"""`gpuroom run` puts this folder on PYTHONPATH, so every Python of the job runs this file as it starts.

That can be any Python, so this file uses only syntax that Python 2 also accepts.
"""

import os
import sys

_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]

# If PYTHONPATH is not set, `PYTHONPATH=$PYTHONPATH:src` has an empty entry, which means the current folder. Many jobs
# rely on that, but `run` has filled the entry. The folder goes last, so it hides nothing from a job that does not.
if os.environ.get("GPUROOM_PROBE_PYTHONPATH_WAS_EMPTY") and os.environ.get("PYTHONPATH") != _folder:
    try:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
    except OSError:
        pass

if sys.version_info >= (3, 8) and os.environ.get("GPUROOM_PROBE_DIR"):
    # The folder around the package holds gpuroom's dependencies too, so the job must not keep it on its path.
    sys.path.insert(0, os.path.dirname(os.path.dirname(_folder)))
    try:
        try:
            __import__("gpuroom_probe")
        finally:
            del sys.path[0]
        from gpuroom_probe.install import install_for_run

        install_for_run()
    except Exception:
        pass

# This file hides the `sitecustomize` that Python would have run, so run that one now. If there is none, Python ignores
# the ImportError as it always does. Python 2 would empty this module if nothing referred to it.
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
