"""Run the benchmarks of speed and size, or only those named. Exit status 0 means every target holds.

make bench [ARGS="pick_time scale"]
"""

import subprocess
import sys
from pathlib import Path

ALL = (
    "agent_cost",
    "agent_week",
    "fault_latency",
    "pick_time",
    "probe_cost",
    "run_cost",
    "queue_cost",
    "sweep_time",
    "report_cost",
    "scale",
    "page_load",
    "history_size",
    "analyze_speed",
    "fleet_speed",
)

if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"There is no benchmark {min(unknown)}. There are: {', '.join(ALL)}.")
print("| What | gpuroom | Beside | Target | |\n| --- | --- | --- | --- | --- |", flush=True)
sys.exit(
    max([subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py")]) for name in sys.argv[1:] or ALL])
)
