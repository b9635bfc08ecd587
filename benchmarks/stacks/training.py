"""Steps of a transformer that is so small that the GPU always waits for Python: training.py [STEPS]"""

import statistics
import sys
import timeit

import torch

layer = torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
model, batch = torch.nn.TransformerEncoder(layer, 4).cuda(), torch.randn(8, 32, 128, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())


def step() -> None:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    torch.cuda.synchronize()


print(statistics.median(timeit.repeat(step, number=1, repeat=int(sys.argv[1]) if sys.argv[1:] else 151)))
