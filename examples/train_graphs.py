"""Train a two-layer GCN and a four-head GAT in PyTorch, with this library's ops and with plain PyTorch.

The graph is made up, and has the size of the citation network ogbn-arxiv: nodes mostly link within their own class,
and a few have very many links. Both ways take the same steps, so they must show the same loss.

    python examples/train_graphs.py [--eager]
"""

import statistics
import sys
import time
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import adjoint_kernels as K

FEATURES, HIDDEN, HEADS, CLASSES = 64, 64, 4, 16


class Graph:
    """Edges in no order, with a loop at each node, and the GCN's weight for each."""

    def __init__(self, nodes: int, edges: int) -> None:
        random = torch.Generator().manual_seed(0)
        self.nodes, self.labels = nodes, torch.arange(nodes) % CLASSES
        source, target = (nodes * torch.rand(2, edges, generator=random) ** 2).long()
        alike = (target - target % CLASSES + source % CLASSES).clamp(max=nodes - 1)
        target = torch.where(torch.rand(edges, generator=random) < 0.7, alike, target)
        self.source, self.target = (torch.cat([end, torch.arange(nodes)]) for end in (source, target))
        scales = torch.bincount(self.target) ** -0.5
        self.weights = scales[self.source] * scales[self.target]
        hints = F.one_hot(self.labels, FEATURES)
        self.features = hints + torch.randn(nodes, FEATURES, generator=random)


class WithKernels:
    """The edges are packed once, so no step sorts them."""

    def __init__(self, graph: Graph) -> None:
        self.nodes, self.weights = graph.nodes, graph.weights
        self.source, self.target = K.pack_index(graph.source, graph.nodes), K.pack_index(graph.target, graph.nodes)

    def project(self, x: Tensor, layer: nn.Linear) -> Tensor:
        return K.fully_connected(x, layer.weight, layer.bias)

    def convolve(self, x: Tensor) -> Tensor:
        return K.aggregate(x, self.source, self.target, self.nodes, weights=self.weights)

    def attend(self, x: Tensor, sent: Tensor, received: Tensor) -> Tensor:
        scores = F.leaky_relu(K.gather(sent, self.source) + K.gather(received, self.target), 0.2)
        attention = K.segment_softmax(scores, self.target, self.nodes)
        return K.aggregate(x, self.source, self.target, self.nodes, weights=attention)


class WithPyTorch:
    """A CSR product is its fastest convolution. That has no heads, so attention must build the messages."""

    def __init__(self, graph: Graph) -> None:
        self.source, self.target = graph.source, graph.target
        with warnings.catch_warnings(action="ignore"):  # that CSR tensors are in beta
            ends = torch.stack([graph.target, graph.source])
            self.matrix = torch.sparse_coo_tensor(ends, graph.weights, (graph.nodes,) * 2).to_sparse_csr()

    def project(self, x: Tensor, layer: nn.Linear) -> Tensor:
        return layer(x)

    def convolve(self, x: Tensor) -> Tensor:
        return torch.sparse.mm(self.matrix, x, "sum")

    def attend(self, x: Tensor, sent: Tensor, received: Tensor) -> Tensor:
        source, target, zeros = self.source, self.target, torch.zeros_like(sent)
        scores = F.leaky_relu(sent.index_select(0, source) + received.index_select(0, target), 0.2)
        top = zeros.scatter_reduce(0, target[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
        powers = (scores - top.index_select(0, target)).exp()
        attention = powers / zeros.index_add(0, target, powers).index_select(0, target)
        return torch.zeros_like(x).index_add_(0, target, attention[..., None] * x.index_select(0, source))


Layers = WithKernels | WithPyTorch


class GCN(nn.Module):
    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.layers = layers
        self.first, self.second = nn.Linear(FEATURES, HIDDEN, bias=False), nn.Linear(HIDDEN, CLASSES, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        project, convolve = self.layers.project, self.layers.convolve
        return convolve(project(convolve(project(x, self.first)).relu_(), self.second))


class GAT(nn.Module):
    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.layers, self.first, self.second = layers, nn.Linear(FEATURES, HIDDEN), nn.Linear(HIDDEN, CLASSES)
        self.sent, self.received = nn.Linear(HIDDEN, HEADS), nn.Linear(HIDDEN, HEADS)

    def forward(self, x: Tensor) -> Tensor:
        project = self.layers.project
        x = project(x, self.first)
        heads = self.layers.attend(x.unflatten(1, (HEADS, -1)), project(x, self.sent), project(x, self.received))
        return project(F.elu(heads.flatten(1)), self.second)


def train(network: type[GCN | GAT], layers: Layers, graph: Graph, steps: int, compiled: bool) -> tuple[float, float]:
    """The last loss, and the usual time of a step in seconds."""
    torch.manual_seed(0)
    model = network(layers)
    forward, optimizer, times = (
        torch.compile(model) if compiled else model,
        torch.optim.Adam(model.parameters(), 0.02),
        [],
    )
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(graph.features), graph.labels)
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    return loss.item(), statistics.median(times[1:])


def main(nodes: int = 169_343, edges: int = 1_166_243, steps: int = 6, compiles: bool = True) -> None:
    graph = Graph(nodes, edges)
    ways = {"adjoint-kernels": WithKernels(graph), "plain PyTorch": WithPyTorch(graph)}
    for network in (GCN, GAT):
        for compiled in (False, True) if compiles else (False,):
            for name, layers in ways.items():
                loss, seconds = train(network, layers, graph, steps, compiled)
                manner = "compiled" if compiled else "eager"
                print(f"{network.__name__} {manner:8} {name:15} loss {loss:.4f} {seconds * 1e3:7.0f} ms a step")


if __name__ == "__main__":
    main(compiles="--eager" not in sys.argv)
