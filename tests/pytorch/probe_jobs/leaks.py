"""Leak until the GPU is full. Each argument is a statement to run first."""

import sys

import torch

for statement in sys.argv[1:]:
    exec(statement)

kept = []
while True:
    kept.append(torch.empty(2**26, device="cuda"))  # fails
