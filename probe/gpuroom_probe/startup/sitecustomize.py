"""`gpuroom run` puts this folder on PYTHONPATH, so every Python of the job runs this file as it starts.

That can be any Python, so this file uses only syntax that Python 2 also accepts.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

if sys.version_info >= (3, 8) and os.environ.get("GPUROOM_PROBE_DIR"):
    # The folder around the package holds gpuroom's dependencies too, so the job must not keep it on its path.
    sys.path.insert(0, os.path.dirname(os.path.dirname(_folder)))
    try:
        import gpuroom_probe.install

        gpuroom_probe.install.install_for_run()
    except Exception:
        pass
    finally:
        del sys.path[0]

# This file hides the `sitecustomize` that Python would have run, so run that one now.
_this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this_module)
