# `make help` lists the targets. Each installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
LINKS := .typecheck/webgpu_compile
PYTEST_FLAGS ?= -n 2 --dist worksteal

.PHONY: help install demo test test-models conformance lint lint-js test-js format check adapter clean
.DELETE_ON_ERROR:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{ printf "%-13s %s\n", $$1, $$2 }'

install: .venv/installed adapter ## Install the tool, and a software Vulkan driver if there is no GPU

demo: install ## Compile MiniLM and rank sentences by similarity
	$(MAKE) -C examples/similarity BIN=$(abspath $(BIN))/

test: lint lint-js test-js adapter browser ## Lint, type-check and test everything but the large models
	$(BIN)/pytest $(PYTEST_FLAGS)

test-models: .venv/models adapter browser node_modules ## Test on large real models (installs torch)
	$(BIN)/pytest -m models

lint: .venv/dev $(LINKS) ## Run ruff, mypy and the import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p webgpu_compile
	PYTHONPATH=.typecheck $(BIN)/lint-imports --no-cache

format: .venv/dev ## Format the Python source
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

check: $(LINKS) ## Format, lint and type-check some files or folders: make check FILES="cli/main.py"
	$(BIN)/ruff format -q $(FILES)
	$(BIN)/ruff check -q --fix --output-format concise $(FILES)
	$(if $(TYPED),$(BIN)/mypy --follow-imports silent $(addprefix $(LINKS)/,$(TYPED)))
TYPED = $(patsubst runtime_py%,runtime%,$(filter cli% compiler% runtime_py%,$(FILES)))

clean: ## Remove what the other targets made
	rm -rf .venv .typecheck .mypy_cache .pytest_cache .ruff_cache build node_modules *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[examples]'
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/installed

.venv/models: .venv/dev
	$(BIN)/pip install --quiet --no-compile --editable '.[dev,models]'
	touch $@

# mypy and import-linter need the folders under their package names.
$(LINKS):
	mkdir -p $@
	ln -s ../../cli ../../compiler ../../runtime_js $@
	ln -s ../../runtime_py $@/runtime
