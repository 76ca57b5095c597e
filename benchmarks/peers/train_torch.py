"""The same network in PyTorch, with sparse embeddings. Lacking FTRL, it gets the cheaper AdaGrad."""

import json
import sys
import time
from itertools import pairwise

import numpy as np
import torch
from torch import nn

torch.set_num_threads(1)
torch.sparse.check_sparse_tensor_invariants.disable()
data = dict(np.load(sys.argv[1]))
rows, width, wide_rows, batch = data["sizes"].tolist()
single, history, wide = (torch.from_numpy(data[name]).long() for name in ("single", "history", "wide"))
numbers, labels = torch.from_numpy(data["numbers"]), torch.from_numpy(data["labels"])

embedding = nn.Embedding(rows, width, sparse=True)
linear = nn.EmbeddingBag(wide_rows, 1, mode="sum", sparse=True, padding_idx=0)
units = [(single.shape[1] + 1) * width + numbers.shape[1], *data["hidden"].tolist()]
deep = nn.Sequential(
    *(part for pair in pairwise(units) for part in (nn.Linear(*pair), nn.ReLU())), nn.Linear(units[-1], 1)
)
optimisers = [
    torch.optim.Adagrad([embedding.weight, linear.weight], 0.05),
    torch.optim.Adagrad(deep.parameters(), 0.01, fused=True),
]


def step(chosen: slice) -> None:
    pooled = nn.functional.embedding_bag(history[chosen], embedding.weight, mode="mean", sparse=True)
    inputs = torch.cat([embedding(single[chosen]).flatten(1), pooled, numbers[chosen]], 1)
    logits = (deep(inputs) + linear(wide[chosen])).squeeze(1)
    nn.functional.binary_cross_entropy_with_logits(logits, labels[chosen]).backward()
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()


step(slice(batch))
speeds = []
for _ in range(int(sys.argv[2])):
    started = time.process_time()
    for start in range(0, len(labels), batch):
        step(slice(start, start + batch))
    speeds.append(len(labels) / (time.process_time() - started))
print(json.dumps(speeds))
