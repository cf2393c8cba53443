import torch
from torch import nn

model = nn.Linear(1024, 1024).to(torch.device("cuda:1"))
