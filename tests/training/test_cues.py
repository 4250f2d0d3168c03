import numpy as np
import pytest
import torch

from sptnet.training.cues import Cues


def cues_of(cls, summaries, groups, width):
    cues = Cues(summaries.shape[1])
    cues.fit(cls, summaries, groups, width)
    return cues(torch.from_numpy(cls), torch.from_numpy(summaries)).numpy()[:, cls.shape[1] :]


@pytest.mark.parametrize("seed", range(5))
def test_the_first_cue_is_what_tells_classes_apart_and_not_what_varies_most(seed):
    chance, groups = np.random.default_rng(seed), np.arange(400) % 2
    cls, summaries = chance.standard_normal((2, 400, 20), np.float32)
    summaries[:, 1:10] += 30 * chance.standard_normal((400, 1))  # Light, say.
    summaries[:, 0] = 0.3 * summaries[:, 0] + 2 * groups

    found = cues_of(cls, summaries, groups, 4)

    assert abs(np.corrcoef(found[:, 0], groups)[0, 1]) > 0.9
    assert 0.2 < found.var(axis=0).sum() / cls.var(axis=0).sum() < 1


@pytest.mark.parametrize("count", [1, 4, 50])
def test_few_or_identical_images_give_finite_cues(count):
    same = np.ones((count, 6), np.float32)
    assert np.isfinite(cues_of(same, same, np.arange(count) - 1, 64)).all()


def test_saved_cues_load_whatever_the_width_was_before():
    chance, cues = np.random.default_rng(0), Cues(6)
    unfitted = {name: tensor.clone() for name, tensor in cues.state_dict().items()}
    cues.fit(*chance.standard_normal((2, 40, 6), np.float32), np.arange(40) % 2, 3)
    other = Cues(6)

    other.load_state_dict(cues.state_dict())
    assert torch.equal(other.weight, cues.weight)
    other.load_state_dict(unfitted)
    assert other.weight.shape == (6, 0)
