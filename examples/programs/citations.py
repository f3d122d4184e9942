"""Trains a network to tell the fields of papers in a made-up citation graph, with PyTorch Geometric."""

import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

PAPERS, CITATIONS, FIELDS, WIDTH = 30_000, 400_000, 10, 64


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([GCNConv(WIDTH, WIDTH), GATConv(WIDTH, WIDTH // 4, heads=4)])
        self.last = SAGEConv(WIDTH, FIELDS)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        for layer in self.layers:
            x = x + layer(x, edges).relu()
        return self.last(x, edges)


torch.manual_seed(0)
fields = torch.arange(PAPERS) % FIELDS
citing, cited = (PAPERS * torch.rand(2, CITATIONS) ** 2).long()
cited = torch.where(torch.rand(CITATIONS) < 0.6, cited - fields[cited] + fields[citing], cited)
edges, words = torch.stack([citing, cited]), F.one_hot(fields, WIDTH) + torch.randn(PAPERS, WIDTH)
network = Network()
optimizer = torch.optim.Adam(network.parameters(), 0.01)

start = time.perf_counter()
for _ in range(8):
    optimizer.zero_grad()
    loss = F.cross_entropy(network(words, edges), fields)
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4g}")
print(f"{time.perf_counter() - start:.3f} s")
