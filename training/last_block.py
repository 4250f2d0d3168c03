"""A ViT's last block, computed for the CLS token alone.

Per head, with x the normed tokens: attention = softmax((q Wk^T) x^T), and the output is
(attention x) Wv. So no weight matrix multiplies the patch tokens. The first norm's scale and shift
are moved in the same way, so training needs no gradient for the tokens.
"""

import torch
from timm.models.vision_transformer import Block
from torch import Tensor
from torch.nn.functional import layer_norm


def cls_through_block(block: Block, tokens: Tensor) -> Tensor:
    """Return `block(tokens)[:, 0]`."""
    return cls_from_standardised(block, tokens[:, 0], standardise(block, tokens))


def standardise(block: Block, tokens: Tensor) -> Tensor:
    """Apply the part of the first norm that has no parameters."""
    return layer_norm(tokens, block.norm1.normalized_shape, eps=block.norm1.eps)


def cls_from_standardised(block: Block, cls: Tensor, standardised: Tensor) -> Tensor:
    pooled = cls_attention(block, standardised) @ standardised
    pooled = pooled * block.norm1.weight + block.norm1.bias
    weight, bias = _part_of_qkv(block, 2)
    values = (pooled.transpose(0, 1) @ weight.transpose(1, 2) + bias).transpose(0, 1)
    cls = cls + block.ls1(block.attn.proj(values.flatten(1)))
    return cls + block.ls2(block.mlp(block.norm2(cls)))


def cls_attention(block: Block, standardised: Tensor) -> Tensor:
    """Return how much CLS attends to each token, as (batch, heads, tokens)."""
    cls = standardised[:, 0] * block.norm1.weight + block.norm1.bias
    weight, bias = _part_of_qkv(block, 0)
    queries = (cls.unsqueeze(0) @ weight.transpose(1, 2) + bias) * block.attn.scale
    # The key's bias and the norm's shift add the same to every token's score: softmax ignores it.
    projected = (queries @ _part_of_qkv(block, 1)[0]).transpose(0, 1) * block.norm1.weight
    return (projected @ standardised.transpose(1, 2)).softmax(dim=-1)


def _part_of_qkv(block: Block, part: int) -> tuple[Tensor, Tensor]:
    """Return weights (heads, head width, width) and biases (heads, 1, head width)."""
    qkv, heads = block.attn.qkv, block.attn.num_heads
    bias = qkv.bias if qkv.bias is not None else torch.zeros_like(qkv.weight[:, 0])
    return qkv.weight.view(3, heads, -1, qkv.in_features)[part], bias.view(3, heads, 1, -1)[part]
