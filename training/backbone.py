"""timm's image models, from the model hub or from a local file."""

import inspect
import logging
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.layers import Mlp
from timm.layers.activations import GELU, GELUTanh, QuickGELU
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from sptnet.formats.errors import UserError

from .base_encoder import BaseEncoder
from .encoder import Encoder
from .frozen_encoder import FrozenEncoder
from .settings import TrainSettings
from .tracing import trace

log = logging.getLogger(__name__)

ACTIVATIONS = {nn.GELU: "gelu", GELU: "gelu", GELUTanh: "tanh_gelu", QuickGELU: "quick_gelu"}
_MAX_PARAMETERS = 500_000_000  # An ONNX file holds 2 GiB, and a parameter takes 4 bytes.
_HUB_FILES = ("model.safetensors", "open_clip_model.safetensors")  # CLIP has only the second.
_PLAIN_SIZE = 224  # A plain ViT adapts well to it, and DINOv2's own 518 px cost eight times more.


def load_any_encoder(settings: TrainSettings) -> BaseEncoder:
    """Return the pretrained backbone, if `export` can take it."""
    if can_tune(settings.backbone):
        return load_encoder(settings)
    size = settings.image_size or default_size(settings.backbone)
    encoder = FrozenEncoder(_load_model(settings, size), size)
    log.info("Checking that %s can be exported", settings.backbone)
    trace(encoder)
    return encoder


def load_encoder(settings: TrainSettings) -> Encoder:
    """Return a pretrained plain ViT, with prompts at zero."""
    if not can_tune(settings.backbone):
        raise not_tunable(settings.backbone)
    size = settings.image_size or default_size(settings.backbone)
    return Encoder(_load_model(settings, size), settings.prompts)


def can_tune(name: str) -> bool:
    return is_plain(_outline(name))


def not_tunable(name: str) -> UserError:
    return UserError(
        f"{name} cannot be tuned, which takes a plain ViT such as DINOv2 or CLIP. "
        "Use --preset frozen."
    )


def require_tunable(encoder: BaseEncoder) -> Encoder:
    if not isinstance(encoder, Encoder):
        raise not_tunable(encoder.architecture)
    return encoder


def default_size(name: str) -> int:
    """Return about 224 for a plain ViT, and otherwise the size that the model was trained at."""
    model = _outline(name)
    if is_plain(model):
        return _whole_patches(model, _PLAIN_SIZE)
    return min(model.pretrained_cfg["input_size"][1:])


def is_plain(model: Any) -> bool:
    """Say whether this is a ViT that the tuned stages and export's own network can express."""
    if type(model) is not VisionTransformer or model.cls_token is None or model.pos_embed is None:
        return False
    if not all(type(block) is Block for block in model.blocks):
        return False
    mlps = [block.mlp for block in model.blocks]
    norms = [model.norm, *(norm for block in model.blocks for norm in (block.norm1, block.norm2))]
    norms += [] if isinstance(model.norm_pre, nn.Identity) else [model.norm_pre]
    extras = (getattr(model.blocks[-1].attn, name, None) for name in ("q_norm", "norm", "gate"))
    return (
        model.global_pool == "token"
        and isinstance(getattr(model.patch_embed, "proj", None), nn.Conv2d)
        and not hasattr(model.patch_embed, "backbone")
        and all(extra is None or isinstance(extra, nn.Identity) for extra in extras)
        and all(isinstance(norm, nn.LayerNorm) for norm in norms)
        and all(
            type(mlp) is Mlp and isinstance(mlp.norm, nn.Identity) and type(mlp.act) in ACTIVATIONS
            for mlp in mlps
        )
    )


def build_model(name: str, image_size: int) -> Any:
    """Return the architecture without its classifier, with weights yet to be loaded."""
    outline, options = _outline(name), dict[str, Any]()
    if is_plain(outline) and image_size != (nearest := _whole_patches(outline, image_size)):
        patch = outline.patch_embed.patch_size[0]
        raise UserError(f"{name} needs an image size that {patch} divides, such as {nearest}.")
    if type(outline) is VisionTransformer:
        options = {"img_size": image_size, "dynamic_img_size": False, "weight_init": "skip"}
    elif outline.pretrained_cfg.get("fixed_input_size"):
        options = {"img_size": image_size}
    return _create(name, **options)


@cache
def _outline(name: str) -> Any:
    """Return the architecture at its own size, with nothing allocated."""
    with torch.device("meta"):
        return _create(name)


def _create(name: str, **options: Any) -> Any:
    if not timm.is_model(name):
        raise UserError(f"timm has no model {name!r}. Try vit_small_patch14_dinov2.lvd142m.")
    try:
        return timm.create_model(name, num_classes=0, **options)
    except (RuntimeError, AssertionError, ValueError, ZeroDivisionError) as error:
        at = f" at {options['img_size']} px" if options else ""
        raise UserError(f"timm cannot build {name}{at}: {error}") from error


def _whole_patches(vit: VisionTransformer, size: int) -> int:
    patch = vit.patch_embed.patch_size[0]
    return max(1, round(size / patch)) * patch


def _load_model(settings: TrainSettings, image_size: int) -> Any:
    name = settings.backbone
    parameters = sum(parameter.numel() for parameter in _outline(name).parameters())
    if parameters > _MAX_PARAMETERS:
        raise UserError(
            f"{name} cannot be exported: its {parameters / 1e6:,.0f} million parameters do not "
            "fit in an ONNX file. Try vit_large_patch14_dinov2 or smaller."
        )
    return load_model(name, image_size, Path(settings.weights) if settings.weights else None)


def load_model(name: str, image_size: int, weights: Path | None) -> Any:
    model = build_model(name, image_size)
    weights = weights or _download(name, model)
    if not weights.is_file():
        raise UserError(f"{weights} is not a file.")
    # Each family's filter renames other libraries' keys, and resamples position embeddings.
    adapt = getattr(inspect.getmodule(model), "checkpoint_filter_fn", lambda found, _: found)
    try:
        found = adapt(load_file(weights), model)
        missing, unexpected = model.load_state_dict(found, strict=False)
    except SafetensorError as error:
        raise UserError(f"{weights} is not a safetensors file, the only kind read.") from error
    except (RuntimeError, ValueError, KeyError, AssertionError) as error:
        raise UserError(
            f"{weights} does not fit {name}. Name its model with --backbone."
        ) from error
    spare = [key for key in unexpected if not key.startswith(_classifier_prefixes(model))]
    if missing or spare:
        raise UserError(
            f"{weights} does not fit {name}: only one of them has {(missing + spare)[0]}. "
            "Name its model with --backbone."
        )
    return model


def _classifier_prefixes(model: Any) -> tuple[str, ...]:
    named = model.pretrained_cfg.get("classifier") or ()
    layers = (named,) if isinstance(named, str) else named
    return ("head", "AuxLogits", *(f"{layer}." for layer in layers))


def _download(name: str, model: Any) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = model.pretrained_cfg.get("hf_hub_id")
    if not repository:
        raise UserError(f"timm has no published weights for {name}. Give some with --weights.")
    for file in _HUB_FILES:
        if isinstance(cached := try_to_load_from_cache(repository, file), str):
            return Path(cached)
    errors = []
    for file in _HUB_FILES:
        try:
            return Path(hf_hub_download(repository, file))
        except Exception as error:  # The hub's client raises those of its HTTP library as well.
            errors.append(error)
    raise UserError(
        f"Cannot download {repository} ({type(errors[0]).__name__}). Check the network, "
        "or give its model.safetensors with --weights."
    ) from errors[0]
