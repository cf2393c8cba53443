"""Start a script of this folder without site-packages, which is quicker and imports nothing of the user."""

import os
import sys


def bare_script_command(file_name: str) -> list[str]:
    return [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), file_name)]
