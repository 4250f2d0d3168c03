from dataclasses import asdict

import pytest

from sptnet.formats.errors import UserError
from sptnet.training.settings import TrainSettings
from sptnet.training.settings_file import gather_settings

FILE = 'seed = 3\nweights = "vit.safetensors"\n[loss]\nbeta = 4\nalpha = 0.5\n'


def test_flags_override_the_file_and_assignments_override_both(tmp_path):
    (tmp_path / "a.toml").write_text(FILE)

    settings = gather_settings(
        str(tmp_path / "a.toml"), {"seed": 5, "preset": None}, ["loss.alpha=2", "optimiser = sgd"]
    )

    assert (settings.seed, settings.loss.beta, settings.loss.alpha) == (5, 4.0, 2.0)
    assert (settings.optimiser, settings.weights) == ("sgd", str(tmp_path / "vit.safetensors"))
    assert TrainSettings.from_dict(asdict(settings)) == settings


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_text(FILE)
    (tmp_path / "b.toml").write_text(FILE, encoding="utf-8-sig", newline="\r\n")

    first, second = (gather_settings(str(tmp_path / f"{n}.toml"), {}, []) for n in "ab")

    assert first == second


def test_letter_case_does_not_matter(tmp_path):
    (tmp_path / "a.toml").write_text('Preset = "FAST"\nWeights = "Vit"\n[LOSS]\nBeta = 4')

    settings = gather_settings(str(tmp_path / "a.toml"), {}, [])

    assert (settings.preset, settings.loss.beta) == ("fast", 4)
    assert settings.weights == str(tmp_path / "Vit")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 1", "Did you mean seed"),
        ("seed = 1\nSeed = 2", "seed is given twice"),
        ("beta = 1", "Did you mean loss.beta"),
        ("[loss]\nbeta = 1,5", "not valid TOML.*line 2"),
        ('[loss]\nbeta = "2"', "loss.beta must be a number"),
        ("[loss]\nbeta = nan", "loss.beta must be a number"),
        ("[loss]\nsupervised_weight = 35", "from 0 to 1"),
        ("seed = true", "whole number"),
        ('preset = "quick"', "one of auto, frozen, fast, deep, full"),
        ("seed =\u00a03", r"line 1.*\\xa03"),
        ("", "holds no settings"),
        ("loss = 3", "is a table"),
        ("[discovery]\nmin_class_size = 1", "at least 2"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        gather_settings(str(tmp_path / "a.toml"), {}, [])


def test_the_papers_recipe_is_shipped():
    settings = gather_settings("paper", {}, [])

    assert (settings.preset, settings.backbone) == ("full", "vit_base_patch16_224.dino")
    assert settings.last_block.epochs + settings.alternation.epochs == 1200
