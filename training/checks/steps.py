"""Whether steps on a device agree with the CPU's, and how long they take."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from sptnet.training.checks.rig import KINDS, Rig
from sptnet.training.machine import native_precision

_LOSS_TOLERANCE = {"float32": 0.005, "bfloat16": 0.03}
_LEAST_COSINE = {"float32": 0.99, "bfloat16": 0.9}


def agreement(rig: Rig, device: torch.device) -> Iterator[dict[str, Any]]:
    """Compare two steps' losses and gradients with those of the CPU in float32."""
    for kind in KINDS:
        loss, gradients = _two_steps(rig, kind, torch.device("cpu"), "float32")
        for precision in sorted({"float32", native_precision(device)}):
            found, theirs = _two_steps(rig, kind, device, precision)
            error = abs(found / loss - 1)
            cosines = [cosine_similarity(theirs[part], gradients[part], 0) for part in gradients]
            cosine = float(torch.stack(cosines).min())
            yield {
                "steps": kind,
                "precision": precision,
                "loss_error": error,
                "gradient_cosine": cosine,
                "agrees": error <= _LOSS_TOLERANCE[precision]
                and cosine >= _LEAST_COSINE[precision],
            }


def timings(
    rig: Rig, device: torch.device, seconds: float, clock: Callable[[], float] = time.perf_counter
) -> Iterator[dict[str, Any]]:
    """Time our steps and the plain ones. On a GPU, ours raise an error if one waits for it."""
    torch.compiler.reset()  # Past a limit of recompilations, torch would fall back to eager.
    for kind in KINDS:
        trainer, _ = rig.ours(kind, device, native_precision(device))
        ours = _seconds_a_step(trainer.step, device, seconds, clock, may_wait=False)
        del trainer
        plain = _seconds_a_step(rig.plain(kind, device).step, device, seconds, clock, may_wait=True)
        yield {"steps": kind, "plain_ms": 1e3 * plain, "ours_ms": 1e3 * ours, "ratio": plain / ours}


def _two_steps(
    rig: Rig, kind: str, device: torch.device, precision: str
) -> tuple[float, dict[str, Tensor]]:
    trainer, encoder = rig.ours(kind, device, precision)
    seen: dict[str, dict[str, Tensor]] = {}
    for part, module in (("block", encoder.vit.blocks[-1]), ("prompts", encoder.prompts)):
        for name, parameter in module.requires_grad_(True).named_parameters():
            parameter.register_hook(
                lambda gradient, part=part, name=name: seen.setdefault(part, {}).update(
                    {name: gradient.flatten().cpu()}
                )
            )
    trainer.step()
    trainer.step()
    trainer.end_round()
    gradients = {part: torch.cat([g[name] for name in sorted(g)]) for part, g in seen.items()}
    return float(trainer.curves[-1, 1:].sum()), gradients


def _seconds_a_step(
    step: Callable[[], object],
    device: torch.device,
    seconds: float,
    clock: Callable[[], float],
    may_wait: bool,
) -> float:
    on_gpu = device.type == "cuda"

    def pair() -> None:  # One turn of each kind.
        step()
        step()

    for _ in range(3 if on_gpu else 1):
        pair()
    torch.get_device_module(device).synchronize()
    started, steps = clock(), 0
    with _forbidding_waits(on_gpu and not may_wait):
        while not steps or clock() - started < seconds:
            pair()
            steps += 2
    torch.get_device_module(device).synchronize()
    return (clock() - started) / steps


@contextmanager
def _forbidding_waits(forbid: bool) -> Iterator[None]:
    if forbid:
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if forbid:
            torch.cuda.set_sync_debug_mode("default")
