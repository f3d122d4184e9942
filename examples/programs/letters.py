"""Trains a small transformer to guess the next letter of Python's manual, with PyTorch."""

import time
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LETTERS, WIDTH, CONTEXT, BATCH = 128, 384, 64, 16


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(LETTERS, WIDTH), nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 6, 4 * WIDTH, dropout=0, batch_first=True)
        self.layers, self.last = nn.TransformerEncoder(layer, 3), nn.Linear(WIDTH, LETTERS)

    def forward(self, text: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        return self.last(self.layers(self.letters(text) + self.places, mask, is_causal=True))


torch.manual_seed(0)
manual = torch.tensor(list(" ".join(topics.values()).encode("ascii", "replace")))
passages = manual.unfold(0, CONTEXT + 1, CONTEXT)
network = Network()
optimizer = torch.optim.AdamW(network.parameters(), 3e-4)

start = time.perf_counter()
for _ in range(12):
    batch = passages[torch.randint(len(passages), (BATCH,))]
    optimizer.zero_grad()
    loss = F.cross_entropy(network(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4g}")
print(f"{time.perf_counter() - start:.3f} s")
