# Each target does its own set-up in .venv. Override a variable as in `make test ARGS="-k commit"`.
PYTHON ?= python3
# What pip installs before tarlake. Add pip's options to choose a build, such as a CPU-only one.
TORCH ?= torch==2.13.0
ARGS ?=

VENV := .venv
BIN := $(VENV)/bin
PROJECT := pyproject.toml hatch_build.py $(wildcard native/*)
# Compiling only the modules that are imported saves minutes, if Python may keep the result.
PIP := $(BIN)/python -m pip install --disable-pip-version-check --no-compile
# What installs all but torch. uv saves two minutes, but does not read pip's settings, such as a mirror.
INSTALL ?= $(PIP)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint sanitize bench
.NOTPARALLEL:

install: $(VENV)/installed-dev

demo: $(VENV)/installed-base
	$(BIN)/tarlake demo $(ARGS)

test: $(VENV)/installed-dev
	scripts/with-minio $(VENV)/minio $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

bench: $(VENV)/installed-bench
	scripts/with-minio $(VENV)/minio $(BIN)/python -m benchmarks $(ARGS)

sanitize: $(VENV)/installed-dev
	scripts/sanitize $(BIN)/python

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed-torch:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "tarlake needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP) $(TORCH) uv
	touch $@

$(VENV)/installed-base: $(PROJECT) $(VENV)/installed-torch
	$(INSTALL) --editable ".[all]"
	touch $@

$(VENV)/installed-dev: $(PROJECT) $(VENV)/installed-torch
	$(INSTALL) --editable ".[dev]"
	$(INSTALL) --no-deps the_well
	touch $(VENV)/installed-base $@

# Two peers come without their dependencies: torchvision would replace this torch, and their pins much else.
$(VENV)/installed-bench: $(VENV)/installed-dev
	$(INSTALL) --editable ".[bench]"
	$(INSTALL) --no-deps litdata mosaicml-streaming
	touch $@
