"""What surrounds a run: preflight, the planner, the TPU API and the supervisor."""
