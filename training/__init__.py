"""The training step, its state, the run folder and the two engines."""
