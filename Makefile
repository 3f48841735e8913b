PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BASE_VENV := $(VENV)-base
UV := .venv-uv/bin/uv
# Most installed modules are never imported, so bytecode is compiled and cached on first import.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := -m pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint test-wheel

demo: $(BASE_VENV)/.installed
	$(BASE_VENV)/bin/rrpn demo --overwrite

test: $(UV)
	$(MAKE) --jobs=2 lint test-wheel
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/shellcheck launch/*.sh .ci/run .ci/test-wheel
	$(BIN)/lint-imports
	$(BIN)/mypy

test-wheel: $(UV)
	$(UV) run --quiet --no-project --python 3.15 .ci/test-wheel

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python $(PIP_INSTALL) uv

# uv finds the requested interpreter, and downloads it if the machine has none.
$(BASE_VENV)/.installed: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --clear --no-project --python '>=3.14' $(BASE_VENV)
	$(BASE_VENV)/bin/python -m ensurepip --default-pip > /dev/null
	$(BASE_VENV)/bin/python $(PIP_INSTALL) -e .
	touch $@

$(VENV)/.created: .python-version | $(UV)
	$(UV) venv --quiet --clear --no-project $(VENV)
	$(BIN)/python -m ensurepip --default-pip > /dev/null
	touch $@

$(VENV)/.installed-test: $(VENV)/.created pyproject.toml constraints.txt
	$(BIN)/python $(PIP_INSTALL) -e '.[test]'
	touch $@
