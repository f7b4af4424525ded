PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Without cached bytecode, each command that a test starts compiles every library again.
unexport PYTHONDONTWRITEBYTECODE
ZENSICAL := .tools/docs/bin/zensical

.PHONY: demo test test-postgres check bench reference docs pins

demo: .venv/demo.ok
	$(BIN)/fleetable demo

test: .venv/test.ok $(ZENSICAL)
	scripts/install-test-tools
	$(BIN)/pytest -q -n 2 -m "not real"
	$(BIN)/pytest -q -m real
	$(BIN)/pytest -q -n 2 --postgres tests/journal tests/access/test_guard.py tests/fleets/test_team.py \
		$(addprefix tests/servers/viewer/test_,figures.py people.py search.py writes.py)
	scripts/isolated $(BIN)/pytest -q -n 2 tests/chaos

test-postgres: .venv/test.ok
	$(BIN)/pytest -q -n 2 -m "not real" --postgres

check: .venv/test.ok
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports --no-cache

bench: .venv/test.ok
	$(BIN)/python -m benchmarks

reference: .venv/test.ok
	$(BIN)/python -m scripts.manual.reference

docs: $(ZENSICAL)
	$(BIN)/python -m scripts.manual.site $(ZENSICAL)

pins: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check uv

.venv/demo.ok: $(BIN)/uv pyproject.toml requirements.txt
	$(BIN)/uv pip install -q --python $(BIN)/python -c requirements.txt -e '.[local]'
	touch $@

.venv/test.ok: $(BIN)/uv pyproject.toml requirements.txt
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements.txt -e .
	touch $@

$(ZENSICAL): | $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .tools/docs
	$(BIN)/uv pip install -q --python .tools/docs/bin/python zensical==0.1.1
