import time

import torch

summaries = []
for _shard in range(22):
    torch.empty(2**30, dtype=torch.uint8, device="cuda")
    summaries.append(torch.empty(2**26, dtype=torch.uint8, device="cuda"))
    summaries.append(torch.empty(15 * 2**26, dtype=torch.uint8, device="cuda"))
    time.sleep(0.1)
del summaries[1::2]
time.sleep(10)
merged = torch.empty(4 * 2**30, dtype=torch.uint8, device="cuda")
