"""The report's figures: data URIs, and coordinates for its SVG."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from sklearn.manifold import TSNE

from sptnet.discovery.vectors import unit
from sptnet.formats.errors import BadImageError

from ..encoder import Encoder
from ..last_block import cls_attention, standardise
from ..loading import Crop, decoded

THUMBNAIL = 80
_ATTENTION_SIZE = 144
_MARKED_SIZE = 160


def data_uri(picture: Image.Image, kind: str = "jpeg") -> str:
    encoded = io.BytesIO()
    picture.save(encoded, kind)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def thumbnails(crops: Sequence[Crop]) -> list[str]:
    """A file that has gone since it was trained on is shown grey."""
    grey = Image.new("RGB", (1, 1), "grey")
    return [
        data_uri(grey if isinstance(pixels, BadImageError) else Image.fromarray(pixels))
        for pixels in decoded(crops, THUMBNAIL)
    ]


def marked_pictures(crops: Sequence[Crop], regions: np.ndarray) -> list[str]:
    """Outline a region in each image."""
    sources = []
    for pixels, region in zip(decoded(crops, _MARKED_SIZE), regions, strict=True):
        picture = Image.new("RGB", (_MARKED_SIZE,) * 2, "grey")
        if not isinstance(pixels, BadImageError):
            picture = Image.fromarray(pixels)
        corners = (region * (_MARKED_SIZE - 1)).tolist()
        ImageDraw.Draw(picture).rectangle(corners, outline="#ffb000", width=2)
        sources.append(data_uri(picture))
    return sources


def tsne_map(embeddings: np.ndarray, seed: int) -> np.ndarray:
    """Return t-SNE coordinates from 0 to 1."""
    points = unit(embeddings)
    if len(points) < 4 or np.ptp(points, axis=0).max() < 1e-6:
        return np.full((len(points), 2), 0.5)
    perplexity = min(20, (len(points) - 1) / 3)
    flat = TSNE(perplexity=perplexity, max_iter=400, angle=0.8, random_state=seed).fit_transform(
        points
    )
    return (flat - flat.min(axis=0)) / np.ptp(flat, axis=0).clip(1e-9)


def polyline(xs: np.ndarray, ys: np.ndarray, width: int, height: int) -> str:
    """Return SVG points that fill a box."""
    across = (xs - xs.min()) / max(np.ptp(xs), 1e-9) * width
    down = (ys.max() - ys) / max(np.ptp(ys), 1e-9) * height
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True))


def prompt_picture(prompts: torch.Tensor) -> str:
    """Map zero to grey, and three times the RMS value to full colour."""
    scaled = prompts / (3 * prompts[prompts != 0].square().mean().sqrt())
    pixels = (127.5 * (1 + scaled.clamp(-1, 1))).byte().permute(1, 2, 0)
    return data_uri(Image.fromarray(pixels.numpy()), "png")


@torch.no_grad()
def attention_pictures(encoder: Encoder, crops: Sequence[Crop]) -> list[str]:
    """Mask each image by the last block's CLS attention, averaged over the heads."""
    vit, shown, pictures = encoder.vit, (_ATTENTION_SIZE,) * 2, []
    for pixels in decoded(crops, encoder.image_size):
        if isinstance(pixels, BadImageError):
            continue
        tokens, _ = encoder.trunk(
            encoder.normalise(torch.tensor(pixels[None])) + encoder.prompt_image()
        )
        weights = cls_attention(vit.blocks[-1], standardise(vit.blocks[-1], tokens))
        grid = weights[0, :, vit.num_prefix_tokens :].mean(dim=0).view(vit.patch_embed.grid_size)
        light = 30 + 225 * (grid / grid.quantile(0.9).clamp(min=1e-12)).clamp(max=1)
        mask = Image.fromarray(light.byte().numpy()).resize(shown, Image.Resampling.BILINEAR)
        picture = Image.fromarray(pixels).resize(shown)
        pictures.append(data_uri(Image.composite(picture, Image.new("RGB", shown), mask)))
    return pictures
