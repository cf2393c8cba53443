import time

import lightning as L
import torch
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Fields(Dataset):
    def __init__(self, device):
        self.device = device

    def __len__(self):
        return 2048

    def __getitem__(self, index):
        return torch.zeros(16).to(self.device)


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.batch_size = 2
        self.grid = nn.Parameter(torch.zeros(16384, 16))
        self.net = nn.Sequential(nn.Linear(16, 3072), nn.GELU(), nn.Linear(3072, 1))

    def training_step(self, batch, batch_idx):
        time.sleep(0.06)
        return self.net(batch[:, None] + self.grid).square().mean()

    def test_step(self, batch, batch_idx):
        self.log("error", self.net(batch).abs().mean())

    def train_dataloader(self):
        return DataLoader(Fields("cpu"), batch_size=self.batch_size)

    def test_dataloader(self):
        return DataLoader(Fields(self.device), batch_size=self.batch_size, num_workers=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    regressor = Regressor()
    trainer = L.Trainer(devices=1, max_steps=30, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    Tuner(trainer).scale_batch_size(regressor, steps_per_trial=2)
    trainer.fit(regressor)
    trainer.test(regressor)
