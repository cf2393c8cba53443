import collections
import sys
import time
import traceback

import torch
from torch import nn


def call_run(net, recent, chunks):
    for _ in range(chunks):
        recent.append(net(torch.randn(65536, 512, device="cuda")))
        time.sleep(0.06)


def main():
    net = nn.Sequential(nn.Linear(512, 8192), nn.SiLU(), nn.Linear(8192, 512)).cuda().eval()
    recent = collections.deque(maxlen=48)
    for flowcell in range(5):
        with torch.inference_mode():
            call_run(net, recent, 60)
        torch.cuda.empty_cache()
        print(f"flowcell {flowcell} written", flush=True)
        time.sleep(1.5)


try:
    main()
except Exception:
    with open("basecall.err", "w") as log:
        traceback.print_exc(file=log)
    sys.exit(2)
