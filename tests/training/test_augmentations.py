import pytest
import torch

from sptnet.training.augmentations import crop, has_no_top, random_crops, random_lighting, relight


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize(("rotate", "forms"), [(False, 2), (True, 8)])
def test_whole_crops_are_exactly_the_flips_and_turns_of_the_image(rotate, forms):
    image = torch.arange(16.0).view(1, 1, 4, 4).expand(200, 3, 4, 4)

    views = crop(image, random_crops(200, 1, seeded(), rotate)).round()[:, 0].flatten(1)

    assert len(views.unique(dim=0)) == forms
    assert (views.sort().values == torch.arange(16)).all()


def test_lighting_keeps_the_range_and_the_order_of_the_pixels():
    ramp = torch.arange(256, dtype=torch.uint8).view(1, 16, 16, 1).expand(50, -1, -1, 3)

    lit = relight(ramp, random_lighting(50, seeded())).flatten(1, 2)

    assert lit.min() == 0 and lit.max() == 255 and (lit.diff(dim=1) >= 0).all()
    assert lit.mean(dim=(1, 2)).std() > 5


@pytest.mark.parametrize(("sky", "expected"), [(0, True), (60, False)])
def test_images_with_a_bright_top_are_not_turned(sky, expected):
    pixels = torch.randint(190, (128, 4, 4, 3), generator=seeded(), dtype=torch.uint8)
    pixels[:, :2] += sky

    assert has_no_top(lambda batch: batch.flatten(1).float(), pixels) is expected
