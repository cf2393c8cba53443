import time

import torch
from torch import nn

VOCAB, WIDTH, BATCH, CONTEXT = 128_256, 1024, 6, 2048


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH)
        self.body = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.unembed = nn.Linear(WIDTH, VOCAB, bias=False)

    def forward(self, tokens):
        return self.unembed(self.body(self.embed(tokens)))


def batches():
    print("tokenising the corpus", flush=True)
    time.sleep(9)
    for _ in range(1000):
        yield torch.randint(VOCAB, (BATCH, CONTEXT + 1), device="cuda")


with torch.device("cuda"):
    model = LanguageModel()
optimizer = torch.optim.AdamW(model.parameters())
for tokens in batches():
    logits = model(tokens[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
