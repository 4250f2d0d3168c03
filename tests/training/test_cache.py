import shutil

import pytest
import torch
from tiny_backbone import draw_classes, tiny_settings, write_weights

from sptnet.training.backbone import load_encoder
from sptnet.training.cache import Cache
from sptnet.training.features import FeatureExtractor, ImageFiles
from sptnet.training.loading import Crop


def test_the_cache_stays_under_its_cap_and_keeps_what_was_used_last(tmp_path):
    cache = Cache(tmp_path, 10**6)
    for number in range(30):
        cache.write({str(number): bytes([number]) * 100_000})
        cache.read(["0"])

    assert cache.read(["0", "1", "29"]) == {"0": bytes(100_000), "29": b"\x1d" * 100_000}
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 10**6


def test_a_damaged_cache_is_passed_by_with_a_warning(tmp_path, caplog):
    (tmp_path / "features.sqlite").write_bytes(b"not a database" * 100)

    cache = Cache(tmp_path, 10**6)
    cache.write({"a": b"1"})

    assert cache.read(["a"]) == {} and "without the cache" in caplog.text


def test_embeddings_are_keyed_by_content_and_by_model(tmp_path):
    paths = sorted(draw_classes(tmp_path / "images", [0], count=3).rglob("*.png"))
    encoder = load_encoder(tiny_settings(write_weights(tmp_path / "tiny.safetensors"), "frozen"))
    features = FeatureExtractor(encoder, "float32", Cache(tmp_path, 10**7))
    computed = []
    encoder.vit.patch_embed.register_forward_hook(lambda _, given, out: computed.append(len(out)))

    def embed():
        computed.clear()
        found = features.outputs(ImageFiles([*map(Crop, paths)]), range(3))
        return torch.stack([found[row] for row in range(3)]), sum(computed)

    first, count = embed()
    assert count == 3
    paths[0] = paths[0].rename(tmp_path / "moved.png")
    shutil.copyfile(paths[1], paths[2])
    again, count = embed()
    assert count == 0 and torch.equal(again, first[[0, 1, 1]])
    encoder.prompts.initialise(1.0, seed=0)
    prompted, count = embed()
    assert count == 2 and prompted[0] != pytest.approx(first[0], abs=1e-3)
