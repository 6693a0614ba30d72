"""Finds the state that a run goes on from."""

from configs.console import log
from configs.errors import UserError
from model.gan import Gan
from training import checkpoints
from training.collapse import read_rollbacks
from training.run import Run
from training.state import ROLLBACKS, Arrays, initial_arrays
from training.transfer import transfer


def latest_state(run: Run, gan: Gan) -> Arrays:
    """The newest checkpoint that is whole and not rolled back, or else the first state."""
    rollbacks = read_rollbacks(run.path)
    damaged = []
    for step in reversed(checkpoints.list_steps(run.path)):
        try:
            arrays = checkpoints.load(run.path, step)
        except checkpoints.Unreadable:
            damaged.append(str(step))
            continue
        # A rollback is recorded first, so a kill can leave the checkpoints that it gave up.
        if any(step > rollback.to_step for rollback in rollbacks[int(arrays[ROLLBACKS]) :]):
            continue
        if damaged:
            log.warning(
                f"The checkpoint of step {' and '.join(damaged)} is damaged. "
                f"Falling back to step {step}."
            )
        return arrays
    if damaged:
        raise UserError(
            f"Every checkpoint in {run.path} is damaged (step {', '.join(damaged)}). Restore one "
            "from a copy, or delete them to start again from step 0."
        )
    return first_state(run, gan)


def first_state(run: Run, gan: Gan) -> Arrays:
    arrays = initial_arrays(run.config, gan)
    return transfer(run, gan, arrays) if run.config.init_from else arrays
