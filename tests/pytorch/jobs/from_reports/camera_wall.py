import queue
import sys
import threading
import time

import torch
from torch import nn


class Camera(threading.Thread):
    def __init__(self, outbox):
        super().__init__(daemon=True)
        self.outbox = outbox

    def run(self):
        while True:
            clip = torch.rand(4, 1080, 1920, 3, device="cuda")
            self.outbox.put({"taken": time.time(), "clip": clip})
            time.sleep(0.03)


def main():
    detector = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1)).cuda().eval()
    outbox = queue.Queue()
    camera = Camera(outbox)
    camera.start()
    with torch.no_grad():
        while camera.is_alive():
            message = outbox.get()
            if detector(message["clip"][0, ::8, ::8]).amax().item() > 0.9:
                print("motion at", message["taken"], flush=True)
            time.sleep(0.12)
    sys.exit("the camera stream ended")


main()
