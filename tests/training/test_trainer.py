from dataclasses import replace

import pytest
import torch

from sptnet.training.gpu_check import TrainerFactory, agreement
from sptnet.training.trainer import Schedule

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def factory(full_run, tmp_path_factory):
    labelled = [example for example in full_run.examples if example.label]
    return TrainerFactory.build(
        labelled, full_run.settings, CPU, tmp_path_factory.mktemp("factory")
    )


def moved_by_a_step(trainer, encoder):
    def parts():
        groups = {name: part for name, part in encoder.vit.named_children() if name != "blocks"}
        groups |= {"head": trainer.head, "prompts": encoder.prompts, "last": encoder.vit.blocks[-1]}
        groups["earlier"] = encoder.vit.blocks[:-1]
        return {name: [p.clone() for p in part.parameters()] for name, part in groups.items()}

    before = parts()
    trainer.step()
    return {
        name
        for name, now in parts().items()
        if not all(map(torch.equal, now, before[name], strict=True))
    }


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_each_turn_moves_its_own_parameters_only(factory, optimiser):
    factory = replace(
        factory, settings=replace(factory.settings, optimiser=optimiser, weight_decay=0.01)
    )
    trainer, encoder = factory.create("alternating", CPU, "float32")
    trainer.schedule = Schedule(steps=8, rate=0.01, prompt_rate=0.01, k=2)

    moved = [moved_by_a_step(trainer, encoder) for _ in range(8)]

    assert moved == 2 * [{"prompts"}, {"prompts"}, {"last", "head"}, {"last", "head"}]


def test_the_warm_up_moves_no_prompts_and_joint_training_moves_all_three(factory):
    assert moved_by_a_step(*factory.create("warm-up", CPU, "float32")) == {"last", "head"}

    trainer, encoder = factory.create("alternating", CPU, "float32")
    trainer.schedule = replace(trainer.schedule, k=0)
    assert moved_by_a_step(trainer, encoder) == {"last", "head", "prompts"}


def test_a_stage_shorter_than_a_turn_still_gives_the_model_one():
    schedule = Schedule(steps=6, rate=1, prompt_rate=1, k=20)

    assert [schedule.trainable(step)[0] for step in range(6)] == [False] * 3 + [True] * 3


@pytest.mark.parametrize(("momentum", "kept"), [(0.5, 0.5), (1.0, 1.0), (0.0, 0.0)])
def test_the_prior_keeps_its_momentum_over_an_epoch(factory, momentum, kept):
    settings = replace(
        factory.settings, loss=replace(factory.settings.loss, prior_momentum=momentum)
    )
    # Of two equal classes, the second is never predicted.
    data = replace(
        factory.data,
        groups=torch.zeros_like(factory.data.groups),
        prior=torch.tensor([0.2, 0.8]),
        prototypes=factory.data.prototypes[[0, 0]],
    )
    trainer, _ = replace(factory, data=data, settings=settings).create("warm-up", CPU, "float32")
    trainer.schedule = replace(trainer.schedule, rate=0)

    for _ in range(len(factory.rows) // settings.batch_size):
        trainer.step()
        trainer.end_interval()

    assert trainer.prior.tolist() == pytest.approx([1 - 0.8 * kept, 0.8 * kept], abs=1e-4)


def test_bfloat16_steps_agree_with_float32(factory, monkeypatch):
    monkeypatch.setattr("sptnet.training.gpu_check.native_precision", lambda _: "bfloat16")

    records = list(agreement(factory, CPU))

    assert len(records) == 4 and all(record["agrees"] for record in records), records
