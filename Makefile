PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup setup-plan demo test test-latest test-compiler lint

setup: .venv/.ready
setup-plan: setup .venv-plan/.ready

# Python 3.11 and 3.10 come first, because only they can run TPUEstimator.
.venv/.ready: requirements.txt requirements-dev.txt
	$(PYTHON) scripts/make_venv.py .venv 3.11,3.10,3.12,3.13 $^
	@touch $@

.venv-latest/.ready: requirements.txt requirements-dev.txt
	$(PYTHON) scripts/make_venv.py .venv-latest 3.12,3.13 $^
	@touch $@

.venv-plan/.ready: requirements-plan.txt
	$(PYTHON) scripts/make_venv.py .venv-plan 3.12,3.11,3.13 $^
	@touch $@

demo: setup
	$(BIN)/python main.py --config=demo --model_dir=runs/demo

test: setup
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "not compiler"

test-latest: .venv-latest/.ready
	.venv-latest/bin/python -m pytest -q -n 2 --dist loadfile -m "portable and not compiler"

test-compiler: setup-plan
	$(BIN)/python -m pytest -q -n 2 -m compiler

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
