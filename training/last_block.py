"""A ViT's last block, computed for the CLS token alone.

Only CLS leaves the last block. Its query is pushed through the key weights, and the value weights
are applied after pooling, so no weight matrix ever multiplies the patch tokens.
"""

import torch
from timm.models.vision_transformer import Block
from torch import Tensor


def cls_through_block(block: Block, tokens: Tensor) -> Tensor:
    """Return `block(tokens)[:, 0]`."""
    normed = block.norm1(tokens)
    attention = block.attn
    pooled = _attention(block, normed) @ normed
    weight, bias = _part_of_qkv(block, 2)
    values = (pooled.transpose(0, 1) @ weight.transpose(1, 2) + bias).transpose(0, 1)
    cls = tokens[:, 0] + block.ls1(attention.proj(values.flatten(1)))
    return cls + block.ls2(block.mlp(block.norm2(cls)))


def cls_attention(block: Block, tokens: Tensor) -> Tensor:
    """Return how much CLS attends to each token, as (batch, heads, tokens)."""
    return _attention(block, block.norm1(tokens))


def _attention(block: Block, normed: Tensor) -> Tensor:
    weight, bias = _part_of_qkv(block, 0)
    queries = (normed[:, 0].unsqueeze(0) @ weight.transpose(1, 2) + bias) * block.attn.scale
    # The key bias adds the same amount to every token's score, which softmax ignores.
    probes = (queries @ _part_of_qkv(block, 1)[0]).transpose(0, 1)
    return (probes @ normed.transpose(1, 2)).softmax(dim=-1)


def _part_of_qkv(block: Block, part: int) -> tuple[Tensor, Tensor]:
    """Return weights (heads, head width, width) and biases (heads, 1, head width)."""
    qkv, heads = block.attn.qkv, block.attn.num_heads
    bias = qkv.bias if qkv.bias is not None else torch.zeros_like(qkv.weight[:, 0])
    return qkv.weight.view(3, heads, -1, qkv.in_features)[part], bias.view(3, heads, 1, -1)[part]
