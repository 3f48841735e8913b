"""Which part of the model learns at each step, and how fast."""

import dataclasses
import itertools
import math

from ml_collections import ConfigDict

from rrpn_jax.errors import InputError

PYRAMID, REFINEMENT, JOINT = "pyramid", "refinement", "joint"


@dataclasses.dataclass(frozen=True)
class Stage:
    """Steps that train one part. The rate falls tenfold every `decay_steps`, or else linearly."""

    part: str
    steps: range
    peak_rate: float
    warmup_steps: int
    decay_steps: float | None

    def learning_rate(self, step: int) -> float:
        done, warmup = step - self.steps.start, min(self.warmup_steps, len(self.steps) // 2)
        if done < warmup:
            return self.peak_rate * (done + 1) / (warmup + 1)
        if self.decay_steps:
            return self.peak_rate * 0.1 ** math.floor(done / self.decay_steps)
        return self.peak_rate * (len(self.steps) - done) / (len(self.steps) - warmup)


def plan_stages(config: ConfigDict, refined: bool, steps_per_epoch: float | None) -> list[Stage]:
    """One stage, or those of the paper's section 4.1: the RRL, refinement, then both."""
    rate, warmup = config.optimiser.learning_rate, config.optimiser.warmup_steps
    if config.optimiser.schedule == "linear":
        return [Stage(JOINT, range(config.steps), rate, warmup, None)]
    settings = config.stages
    epochs = {
        PYRAMID: settings.pyramid_epochs,
        REFINEMENT: settings.refinement_epochs if refined else 0,
        JOINT: settings.joint_epochs,
    }
    if not sum(epochs.values()):
        raise InputError("config.stages: no stage that this model has is given any epochs")
    epoch = config.steps / sum(epochs.values()) or steps_per_epoch
    if not epoch:
        raise InputError("only config.data.prepared has epochs; set it, or set config.steps")
    ends = [math.ceil(round(epoch * total, 6)) for total in itertools.accumulate(epochs.values())]
    rates = [rate, rate, rate * settings.joint_rate_factor]
    return [
        Stage(part, range(start, end), peak, warmup, settings.decay_epochs * epoch)
        for part, start, end, peak in zip(epochs, [0, *ends], ends, rates, strict=False)
        if start < end
    ]
