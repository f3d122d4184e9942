"""The layers whose messages can be left unbuilt, since no code but PyTorch Geometric's own is handed them."""

from typing import Any

import torch
from torch_geometric import nn

# A message of each is a neighbour's row, or that times a weight.
_LAYERS = frozenset(
    (
        *(nn.GCNConv, nn.GCN2Conv, nn.ChebConv, nn.SGConv, nn.SSGConv, nn.TAGConv, nn.MixHopConv),
        *(nn.APPNP, nn.LGConv, nn.ClusterGCNConv, nn.PDNConv, nn.LabelPropagation, nn.WLConvContinuous),
        *(nn.SAGEConv, nn.GINConv, nn.GraphConv, nn.GatedGraphConv, nn.SimpleConv, nn.MFConv, nn.SignedConv),
        *(nn.RGCNConv, nn.GATConv, nn.GATv2Conv, nn.SuperGATConv, nn.TransformerConv, nn.AGNNConv, nn.FAConv),
    )
)
_AGGREGATIONS = frozenset((nn.SumAggregation, nn.MeanAggregation, nn.MaxAggregation, nn.MinAggregation))
_STEPS = "propagate", "message", "aggregate", "update", "edge_updater", "edge_update"


def is_known(layer: Any) -> bool:
    return type(layer) in _LAYERS and _has_stock_methods(layer, *_STEPS)


def reduces_plainly(layer: Any) -> bool:
    return type(layer.aggr_module) in _AGGREGATIONS and _has_stock_methods(layer.aggr_module, "forward", "reduce")


def is_watched(layer: Any) -> bool:
    """Whether anything would look at the messages."""
    reducer = layer.aggr_module
    hooks = (
        *(layer._message_forward_pre_hooks, layer._message_forward_hooks),
        *(layer._aggregate_forward_pre_hooks, layer._aggregate_forward_hooks),
        *(reducer._forward_pre_hooks, reducer._forward_hooks, reducer._backward_pre_hooks, reducer._backward_hooks),
    )
    return bool(layer.explain or any(hooks) or torch.nn.modules.module._has_any_global_hook())


def _has_stock_methods(module: Any, *names: str) -> bool:
    """A program may replace one on the instance or the class, and `functools.wraps` would copy its `__module__`."""
    homes = (getattr(getattr(module, name), "__globals__", {}).get("__name__", "") for name in names)
    return all(home.startswith("torch_geometric.") for home in homes)
