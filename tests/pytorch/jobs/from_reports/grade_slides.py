import time

import torch
from torch import nn


class Unreadable(Exception):
    pass


class Report:
    def __init__(self):
        self.grades = {}
        self.skipped = []


@torch.inference_mode()
def grade(encoder, slide):
    tiles = torch.rand(24_000, 3072, device="cuda")
    embedded = encoder(tiles)
    if slide["stain"] != "HE":
        raise Unreadable(f"no calibration for the stain {slide['stain']}")
    return embedded.mean().item()


def run(slides):
    encoder = nn.Sequential(nn.Linear(3072, 2048), nn.GELU(), nn.Linear(2048, 2048)).cuda().eval()
    report = Report()
    for slide in slides:
        try:
            report.grades[slide["id"]] = grade(encoder, slide)
        except Unreadable as problem:
            report.skipped.append((slide["id"], problem))
        time.sleep(0.04)
    return report


outcome = run({"id": n, "stain": "PAS" if n % 11 in (3, 7) else "HE"} for n in range(5000))
print(len(outcome.grades), "graded,", len(outcome.skipped), "skipped")
