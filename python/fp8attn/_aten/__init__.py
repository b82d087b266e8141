"""From ATen calls to a `Graph`. It does not import torch, so explaining a .pt2 file starts at once.

`fp8attn.fx` feeds it the nodes of FX graphs, and `archive` those of a .pt2 file.
"""
