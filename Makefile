PYTHON_VERSION := $(file < .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test acceptance bench install proto

demo: $(INSTALLED)
	$(BIN)/csilink demo

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

acceptance: $(INSTALLED)
	$(BIN)/pytest -m acceptance

bench: $(INSTALLED)
	$(BIN)/csilink bench

install: $(INSTALLED)

proto: $(INSTALLED)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto --python_out=proto \
		--grpc_python_out=proto --mypy_out=quiet:proto --mypy_grpc_out=quiet:proto proto/csilink/v1/*.proto

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(if $(findstring Python $(PYTHON_VERSION).,$(shell $(PYTHON) --version 2>&1 || true)),,$(error \
		$(PYTHON) is missing or is not Python $(PYTHON_VERSION): install it with `uv python install \
		$(PYTHON_VERSION)` or from python.org, or run `make PYTHON=/path/to/python$(PYTHON_VERSION)`))
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
