VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
IS_RIGHT := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")'
# With wheels only, a missing build is an error at once and not minutes of compiling.
INSTALL := -m pip install --quiet --only-binary :all:

ENVIRONMENT := .venv/pyvenv.cfg
FOR_SERVING := .venv/.serving
FOR_DEVELOPING := .venv/.developing

.PHONY: run demo test bench check format install constraints python

run: $(FOR_SERVING)
	$(BIN)/knowtrace serve $(ARGS)

demo: $(FOR_SERVING)
	$(BIN)/knowtrace demo $(ARGS)

test: $(FOR_DEVELOPING)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 $(ARGS)

bench: $(FOR_DEVELOPING)
	$(BIN)/python -m benchmarks $(ARGS)

check: $(FOR_DEVELOPING)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(FOR_DEVELOPING)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

install: $(FOR_DEVELOPING)

$(FOR_SERVING): $(ENVIRONMENT) pyproject.toml constraints.txt
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(FOR_DEVELOPING): $(ENVIRONMENT) pyproject.toml constraints.txt
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(FOR_SERVING)

# An environment that is missing, has no pip, or is of another Python is made anew.
ifneq ($(shell test -x $(BIN)/pip && $(BIN)/python $(IS_RIGHT) 2>/dev/null && echo usable),usable)
$(ENVIRONMENT): python
	$(PYTHON) -m venv --clear .venv
endif

python:
	@$(PYTHON) $(IS_RIGHT) 2>/dev/null || { \
	  echo "knowtrace needs Python $(VERSION), and '$(PYTHON)' is missing or another version. Get it with one of:"; \
	  echo "  uv python install $(VERSION)"; \
	  echo "  pyenv install $(VERSION)"; \
	  echo "  brew install python@$(VERSION)"; \
	  echo "If you have it elsewhere, add PYTHON=/path/to/python$(VERSION) to the make command."; \
	  exit 1; } >&2

# Pin the newest versions that pyproject.toml allows.
constraints: python
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/python $(INSTALL) --editable '.[dev]'
	build/constraints/bin/pip list --format freeze --exclude knowtrace --exclude pip > constraints.txt
