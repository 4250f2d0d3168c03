"""timm's vision transformers, from the model hub or from a local file."""

from pathlib import Path

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.layers import Mlp
from timm.layers.activations import GELU, GELUTanh, QuickGELU
from timm.models.vision_transformer import Block, VisionTransformer, checkpoint_filter_fn
from torch import nn

from sptnet.formats.errors import UserError

from .encoder import Encoder
from .settings import TrainSettings

ACTIVATIONS = {nn.GELU: "gelu", GELU: "gelu", GELUTanh: "tanh_gelu", QuickGELU: "quick_gelu"}
_MAX_PARAMETERS = 500_000_000  # An ONNX file holds 2 GiB, and a parameter takes 4 bytes.


def load_encoder(settings: TrainSettings) -> Encoder:
    """Return the pretrained backbone, with prompts at zero."""
    with torch.device("meta"):  # Before anything is allocated or downloaded.
        require_exportable(build_vit(settings.backbone, settings.image_size))
    weights = Path(settings.weights) if settings.weights else None
    return Encoder(load_vit(settings.backbone, settings.image_size, weights), settings.prompts)


def build_vit(name: str, image_size: int) -> VisionTransformer:
    """Return the architecture, with weights yet to be loaded."""
    if not timm.is_model(name):
        raise UserError(f"timm has no model {name!r}. Try vit_small_patch14_dinov2.lvd142m.")
    unsupported = UserError(f"{name} is not a plain vision transformer with a CLS token.")
    try:
        vit = timm.create_model(
            name, img_size=image_size, num_classes=0, dynamic_img_size=False, weight_init="skip"
        )
    except TypeError as error:
        raise unsupported from error
    except RuntimeError as error:
        raise UserError(f"timm cannot build {name}: {error}") from error
    if not _is_plain(vit):
        raise unsupported
    patch = vit.patch_embed.patch_size[0]
    if image_size % patch:
        nearest = max(1, round(image_size / patch)) * patch
        raise UserError(f"{name} needs an image size that {patch} divides, such as {nearest}.")
    return vit


def require_exportable(vit: VisionTransformer) -> None:
    """Refuse what export's network cannot express. Training and export both ask."""
    mlps = [block.mlp for block in vit.blocks]
    norms = [vit.norm, *(norm for block in vit.blocks for norm in (block.norm1, block.norm2))]
    norms += [] if isinstance(vit.norm_pre, nn.Identity) else [vit.norm_pre]
    parameters = sum(parameter.numel() for parameter in vit.parameters())
    if not all(
        type(mlp) is Mlp and isinstance(mlp.norm, nn.Identity) and type(mlp.act) in ACTIVATIONS
        for mlp in mlps
    ):
        reason = "its MLPs are not plain GELU ones"
    elif not all(isinstance(norm, nn.LayerNorm) for norm in norms):
        reason = "not all of its norms are LayerNorms"
    elif parameters > _MAX_PARAMETERS:
        reason = f"its {parameters / 1e6:,.0f} million parameters do not fit in an ONNX file"
    else:
        return
    name = vit.pretrained_cfg["architecture"]
    raise UserError(
        f"{name} cannot be exported: {reason}. Try vit_large_patch14_dinov2 or smaller."
    )


def load_vit(name: str, image_size: int, weights: Path | None) -> VisionTransformer:
    vit = build_vit(name, image_size)
    weights = weights or _download(name, vit)
    if not weights.is_file():
        raise UserError(f"{weights} is not a file.")
    try:
        found = checkpoint_filter_fn(load_file(weights), vit)
        missing = vit.load_state_dict(found, strict=False).missing_keys
    except SafetensorError as error:
        raise UserError(f"{weights} is not a safetensors file, the only kind read.") from error
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"{weights} does not fit {name}. Name its model with --backbone."
        ) from error
    spare = [key for key in found if key not in vit.state_dict() and not key.startswith("head")]
    if missing or spare:
        raise UserError(
            f"{weights} does not fit {name}: only one of them has {(missing + spare)[0]}. "
            "Name its model with --backbone."
        )
    return vit


def _download(name: str, vit: VisionTransformer) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = vit.pretrained_cfg.get("hf_hub_id")
    if not repository:
        raise UserError(f"timm has no published weights for {name}. Give some with --weights.")
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub's client raises those of its HTTP library as well.
        raise UserError(
            f"Cannot download {repository} ({type(error).__name__}). Check the network, "
            "or give its model.safetensors with --weights."
        ) from error


def _is_plain(vit: VisionTransformer) -> bool:
    if type(vit) is not VisionTransformer or vit.cls_token is None or vit.pos_embed is None:
        return False
    last = vit.blocks[-1]
    extras = (getattr(last.attn, name, None) for name in ("q_norm", "norm", "gate"))
    return (
        type(last) is Block
        and vit.global_pool == "token"
        and isinstance(getattr(vit.patch_embed, "proj", None), nn.Conv2d)
        and not hasattr(vit.patch_embed, "backbone")
        and all(extra is None or isinstance(extra, nn.Identity) for extra in extras)
    )
