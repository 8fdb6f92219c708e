VENV ?= .venv
ifeq ($(OS),Windows_NT) # run make from Git Bash or another POSIX shell
PYTHON ?= python
BIN := $(VENV)/Scripts
else
PYTHON ?= python3
BIN := $(VENV)/bin
endif
INSTALLED := $(VENV)/.installed

.PHONY: help install demo demo-registration test test-gpu test-slurm lint format bench

help: ## List the targets
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 20

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# Without torchvision, which spandrel can do without and whose usual build does not load beside a CPU-only torch.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps spandrel spandrel-extra-arches
	touch $@

install: $(INSTALLED) ## Make the venv and install the tested versions

demo: install ## Train a small denoiser on bundled photos
	$(BIN)/python -m ssmlab.run experiment=demo_denoise

demo-registration: install ## Train both registration stages on synthetic plants
	$(BIN)/python -m ssmlab.run experiment=demo_register

test: install ## Run the tests; they need no GPU, network or data
	CUDA_VISIBLE_DEVICES=-1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 -m 'not gpu and not slurm'

test-gpu: install ## Run the tests that need a CUDA device
	$(BIN)/python -m pytest -q -m gpu

test-slurm: install ## Run real jobs on a one-node SLURM; it needs root and SLURM's daemons
	$(BIN)/python -m pytest -q -m slurm tests/slurm

lint: install ## Check style, types and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Format the code
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: install ## Check the kernels, then time them beside each installed peer
	$(BIN)/python -m experiments.benchmarks.kernels
	$(BIN)/python -m experiments.benchmarks.networks
	$(BIN)/python -m experiments.benchmarks.small_model
	$(BIN)/python -m experiments.benchmarks.shares
	$(BIN)/python -m experiments.benchmarks.release_speed
	$(BIN)/python -m experiments.benchmarks.command_costs
