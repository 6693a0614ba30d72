PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup setup-jax setup-plan demo test test-jax test-latest test-colab test-compiler lint

setup: .venv/.ready
setup-jax: .venv-jax/.ready
setup-plan: setup .venv-plan/.ready

# Python 3.11 and 3.10 come first, because only they can run TPUEstimator.
.venv/.ready: requirements.txt requirements-dev.txt
	$(PYTHON) scripts/make_venv.py .venv 3.11,3.10,3.12,3.13 $^
	@touch $@

.venv-jax/.ready: requirements.txt requirements-jax.txt requirements-dev.txt
	$(PYTHON) scripts/make_venv.py .venv-jax 3.12,3.13 $^
	@touch $@

# Colab's packages, and then the notebook's own install.
.venv-colab/.ready: requirements-colab.txt requirements.txt requirements-jax.txt
	$(PYTHON) scripts/make_venv.py .venv-colab 3.13,3.12 $<
	.venv-colab/bin/python scripts/install_here.py
	.venv-colab/bin/python -m pip install -q --no-index -r $<
	@touch $@

.venv-plan/.ready: requirements-plan.txt
	$(PYTHON) scripts/make_venv.py .venv-plan 3.12,3.11,3.13 $^
	@touch $@

demo: setup
	$(BIN)/python main.py --config=demo --model_dir=runs/demo

test: setup
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "not compiler"

# The jax engine, and what else must hold on the newest TensorFlow.
test-jax test-latest: setup-jax
	.venv-jax/bin/python -m pytest -q -n 2 --dist loadfile -m "(jax or portable) and not compiler"

test-colab: .venv-colab/.ready
	.venv-colab/bin/python -m pytest -q tests/training/test_jax_runs.py -k "four_devices or two_processes"

test-compiler: setup-plan setup-jax
	$(BIN)/python -m pytest -q -n 2 -m "compiler and not jax"
	.venv-jax/bin/python -m pytest -q -n 2 -m "compiler and jax"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
