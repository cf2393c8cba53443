"""The text that explains the screen of `gpuroom top`. It fits 80 columns and 24 rows."""

LEGEND = "█ used ▒ peak ░ claimed · free"

HELP = f"""
↑ ↓ j k   Scroll by a row. PgUp and PgDn scroll by a screen.
Home End  Go to the first or the last row.
s S       Sort by the next or the previous of: node, memory, room, util, temp,
          power, time, growth. The highest value is first.
r         Reverse the order.
m         Show only your own jobs and their GPUs, or stop that.
p         Hide or show the processes.

MEMORY    {LEGEND}. The peak is that of the last minute.
ROOM      The GiB that a new job can get, rounded down.
LAST      The highest use in each 15 s. A wider window shows a longer time.
WHO       The users of the GPU. A name that ends with ? is only a guess.
TIME      How long the process has used this GPU.
TREND     A steady rise of its memory, or how long it has been idle.

A dash means that the value is unknown.""".split("\n")
