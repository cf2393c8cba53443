import time

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader


class Segmenter(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.queries = nn.Parameter(torch.zeros(4096, 64))
        self.head = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 512))

    def training_step(self, batch, batch_idx):
        masks = self.head(batch[:, None, :] + self.queries)
        time.sleep(0.05)
        return {"loss": masks.square().mean(), "masks": masks.detach()}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class DiceScore(L.Callback):
    def __init__(self):
        self.seen = {"masks": [], "index": []}

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.seen["masks"].append(outputs["masks"])
        self.seen["index"].append(batch_idx)

    def on_train_epoch_end(self, trainer, pl_module):
        print("dice", sum(m.sigmoid().mean().item() for m in self.seen["masks"]) / len(self.seen["index"]))
        self.seen = {"masks": [], "index": []}


if __name__ == "__main__":
    L.Trainer(
        accelerator="gpu",
        devices=1,
        max_epochs=3,
        callbacks=[DiceScore()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Segmenter(), DataLoader(torch.zeros(40000, 64), batch_size=16))
