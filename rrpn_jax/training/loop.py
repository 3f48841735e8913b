"""The training loop: the same for one device, many devices and many hosts."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
from etils import epath
from ml_collections import ConfigDict

from rrpn_jax.data.sources import Sources
from rrpn_jax.model.interpolator import Interpolator
from rrpn_jax.training.distributed import processes
from rrpn_jax.training.feed import iterate_batches
from rrpn_jax.training.monitor import Monitor
from rrpn_jax.training.run.record import create_record, has_test_scores, migrate_config
from rrpn_jax.training.run.workdir import Workdir, open_workdir, read_saved_run
from rrpn_jax.training.schedule import PYRAMID, Stage
from rrpn_jax.training.step import Batch, TrainState
from rrpn_jax.training.trainer import Trainer
from rrpn_jax.training.validation import Validation, render_sample

log = logging.getLogger(__name__)

PROFILED_STEPS = 5

Progress = Callable[[int, int], None]


def train(
    config: ConfigDict, workdir: str | Path, progress: Progress = lambda *_: None
) -> Interpolator:
    """Trains to the end of the schedule, from the newest checkpoint in `workdir` if there is one.

    SIGTERM and Ctrl-C save a checkpoint, and then raise `KeyboardInterrupt`.
    """
    stored = read_saved_run(workdir)
    config = migrate_config(config, stored)
    trainer = Trainer(config)
    sources = Sources(trainer.data, config.seed)
    stages = trainer.stages(sources.steps_per_epoch)
    validation = Validation(config, sources)
    with open_workdir(workdir, create_record(config, sources.fingerprint())) as directory:
        if stored and has_test_scores(stored):
            directory.metrics.rename_prefix("validation/", "test/")
        start, state = directory.checkpoints.restore(trainer.abstract_state)
        if state is None:
            state = trainer.first_state()
        else:
            log.info("resuming from step %d", start)
        steps = range(start, stages[-1].steps.stop)
        if steps:
            with contextlib.closing(iterate_batches(config, sources, trainer.mesh, steps)) as feed:
                session = _Session(trainer, stages, validation, directory)
                state = session.run_steps(steps, state, feed, progress)
    return jax.device_put(trainer.model(state))


@dataclasses.dataclass
class _Session:
    """One start of a run, from its first step to its end or interruption."""

    trainer: Trainer
    stages: list[Stage]
    validation: Validation
    directory: Workdir
    monitor: Monitor = dataclasses.field(default_factory=Monitor)

    def run_steps(
        self, steps: range, state: TrainState, feed: Iterator[Batch], progress: Progress
    ) -> TrainState:
        progress(steps.start, steps.stop)
        functions = {stage: self.trainer.step_for(stage.part) for stage in self.stages}
        next_batch = next(feed)
        self.directory.begin(steps.start, self.trainer)
        self.monitor.restart_clock()
        with processes.stop_requests(self.trainer.mesh) as vote, contextlib.ExitStack() as profiler:
            requested = vote()
            for index in steps:
                stage, step = next(s for s in self.stages if index in s.steps), index + 1
                if index == stage.steps.start and len(self.stages) > 1:
                    log.info("stage %s: steps %d to %d", stage.part, step, stage.steps.stop)
                    state = self.trainer.with_fresh_optimiser(state)
                if step == self.trainer.config.profile_step:
                    profiler.enter_context(_trace_profile(self.directory.path / "profile"))
                batch = next_batch
                state, metrics = functions[stage](state, batch, index, stage.learning_rate(index))
                # Reading the next batch and the previous vote overlaps with the dispatched step.
                next_batch = self.monitor.fetch(feed) if step < steps.stop else batch
                stopping, requested = bool(requested) and step < steps.stop, vote()
                self.monitor.watch(step, metrics)
                if step == self.trainer.config.profile_step + PROFILED_STEPS:
                    profiler.close()
                self._write_due_outputs(step, stage, state, batch, stopping)
                if stopping:
                    log.info("saving step %d and stopping", step)
                    raise KeyboardInterrupt
                progress(step, steps.stop)
        return state

    def _write_due_outputs(
        self, step: int, stage: Stage, state: TrainState, batch: Batch, stopping: bool
    ) -> None:
        config = self.trainer.config
        validating = self.validation.is_due(step, self.stages[-1].steps.stop)
        is_scheduled = step % config.checkpoint_every == 0 or step == stage.steps.stop
        saving = stopping or validating or is_scheduled
        if not saving and step % config.log_every:
            return
        rate = stage.learning_rate(step - 1)
        _log_scalars(self.directory, step, self.monitor.summary() | {"learning_rate": rate})
        if saving:
            model = self.trainer.model(state)
            trained = model.unrefined() if stage.part == PYRAMID else model
            if validating:
                _log_scalars(self.directory, step, self.validation.score(trained))
            image = render_sample(trained, batch.examples, config.levels)
            self.directory.save(step, state, model, image)
        self.monitor.restart_clock()


def _log_scalars(directory: Workdir, step: int, scalars: dict[str, float]) -> None:
    directory.metrics.add(step, scalars)
    log.info("step %d: %s", step, ", ".join(f"{name} {v:.4g}" for name, v in scalars.items()))


def _trace_profile(directory: epath.Path) -> contextlib.AbstractContextManager[object]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    return jax.profiler.trace(str(directory), profiler_options=options)
