"""What a config will cost, found by compiling it. No data or pretrained file is read."""

from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from rrpn_jax.model.interpolator import get_peak_bytes
from rrpn_jax.training.distributed.collectives import find_collectives
from rrpn_jax.training.schedule import JOINT
from rrpn_jax.training.trainer import Trainer


class Costs(NamedTuple):
    """The last three are one device's in a step of the heaviest stage, the last two in bytes."""

    parameters: int
    refinement_parameters: int
    devices: int
    flops: float
    memory: int
    exchanged: int


def dry_run(config: ConfigDict) -> Costs:
    trainer = Trainer(config)
    parts = [stage.part for stage in trainer.stages(steps_per_epoch=1000)]
    parts = [JOINT] if JOINT in parts else parts
    programs = [trainer.trace_step(part).lower().compile() for part in parts]
    params = trainer.abstract_state.params
    return Costs(
        parameters=count_values(params),
        refinement_parameters=count_values(params.get("refiner")),
        devices=trainer.mesh.size,
        flops=max(count_step_flops(trainer, part) for part in parts),
        memory=max(map(get_peak_bytes, programs)),
        exchanged=max(sum(one.bytes for one in find_collectives(p)) for p in programs),
    )


def count_values(tree: Any) -> int:
    return sum(array.size for array in jax.tree.leaves(tree))


def count_step_flops(trainer: Trainer, part: str) -> float:
    """XLA counts a loop's body once, so this counts the plain step, without recomputation."""
    lowered = trainer.trace_step(part, scan=False, remat=False, microbatches=1).lower()
    if global_cost := lowered.cost_analysis():
        return global_cost["flops"] / trainer.mesh.size
    # Some back ends count only a compiled program, whose cost is already per device.
    device_cost: Any = lowered.compile().cost_analysis()
    return device_cost["flops"]
