"""Humming (the humming-kernels package), with its own heuristics and defaults."""

# mypy: disable-error-code="import-not-found"

import torch
from humming.layer import HummingLayer

from benchmarks.entry import Entry
from benchmarks.peers.torch_graph import Forward, graph_entry, pack_words
from jax_dotopt.cli.programs import GROUP_SIZE, Layer


def humming(layer: Layer, m: int) -> Entry:
    return graph_entry(_load, layer, m)


def _load(codes: torch.Tensor, scales: torch.Tensor) -> Forward:
    n, k = codes.shape
    weight_format = {"dtype": "int4", "group_size": GROUP_SIZE}
    module = HummingLayer(n, k, weight_format, torch_dtype=scales.dtype).to(codes.device)
    module.load_from_tensors({"weight": pack_words(codes), "weight_scale": scales.t().contiguous()})
    module.transform()
    return module.forward
