"""The images that a model's starting samples came from."""

import json
from pathlib import Path

from sptnet.formats.model_folder import ORIGINS, ModelFolder


def starting_images(model: ModelFolder) -> dict[int, Path]:
    """Map each starting sample's key to its training image. The file may be gone."""
    if ORIGINS not in model.checksums:
        return {}
    paths = json.loads(model.verified(ORIGINS).read_bytes())
    return {int(key): model.locate(path) for key, path in paths.items()}
