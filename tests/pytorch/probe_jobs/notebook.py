"""Run cells in a real IPython. A line of `=` and a number comes before the output of each."""

from IPython.core.interactiveshell import InteractiveShell

CELLS = [
    "%load_ext gpuroom",
    "import torch",
    "kept = []\nwhile True:\n    kept.append(torch.empty(2**26, device='cuda'))",
    "1 / 0",
    "del kept\nprint('allocated:', torch.cuda.memory_allocated())",
    "try:\n    torch.empty(10**12, device='cuda')\nexcept RuntimeError:\n    pass",
    "raise ValueError('no good')",
    "%reload_ext gpuroom",
    "huge = torch.empty(10**12, device='cuda')",
]

shell = InteractiveShell.instance(colors="nocolor")
for number, cell in enumerate(CELLS):
    print(f"\n===== {number}", flush=True)
    shell.run_cell(cell, store_history=True)
