PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
MAKERS := .venv/makers/ready
# The tests start many processes, which may not write bytecode themselves.
PYTEST := $(BIN)/python -m compileall -q src tests/support \
	&& OMP_NUM_THREADS=1 $(BIN)/pytest -q --dist worksteal

MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
GGUF := models/SmolLM2-135M-Instruct-F16.gguf

.PHONY: run llama test test-quick test-gpu lint docs figures lock

# Settings and a target may follow, as in: make run ARGS="verifier_gate experiment=tiny"
run: $(READY)
	@$(BIN)/draftgate run $(ARGS)

# A study of the llama-server on PATH, with the default model and our own log of an agent.
llama: $(GGUF) $(READY)
	@$(BIN)/draftgate run server.dialect=llama.cpp server.ordinary.command="llama-server -m $(GGUF)" \
		workload.path=data/logs/agent.jsonl $(ARGS)

$(GGUF): | $(READY)
	$(BIN)/python -m draftgate.bench.gguf_file $(MODEL) $@ \
		--revision $$(sed -n 's|^$(MODEL): ||p' config/revisions.yaml)

# Many slow tests wait for a stand-in server, so two cores get three workers.
test: lint $(MAKERS)
	$(PYTEST) --numprocesses 3

# Without lint, and without the runs of a workflow or a benchmark, simulations and other slow tests.
test-quick: $(READY)
	$(PYTEST) --numprocesses 2 -m "not slow"

# The tests that take a device, on CUDA. Without such a device it fails.
test-gpu: $(READY)
	$(BIN)/pytest -q tests/devices --device=cuda

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow

# Write the settings reference and the glossary again, from the config and the report's terms.
docs: $(READY)
	$(BIN)/python docs/generate.py

# Write the tables of the measurements page again, from the published evidence.
RUNS ?= $(foreach run,$(sort $(shell sed -n 's/^<!-- figures {run: \([^,]*\),.*/\1/p' docs/measurements.md)),\
	$(run)=$(wildcard docs/studies/$(run).tar.* docs/benchmarks/$(run).json))
figures: $(READY)
	$(BIN)/python -m draftgate.pipeline.figures docs/measurements.md $(RUNS)

$(READY): requirements.lock pyproject.toml
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock --editable .
	@touch $@

$(MAKERS): requirements.makers | $(READY)
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) --requirement $<
	@touch $@

# Resolve pyproject.toml afresh, keeping the pinned torch.
lock:
	scratch=$$(mktemp -d) && $(PYTHON) -m venv $$scratch \
	&& $$scratch/bin/pip install --quiet $$(grep '^torch==' requirements.lock) '.[dev]' \
	&& $$scratch/bin/pip freeze --exclude draftgate | sed 's/+.*//' > $$scratch/lock \
	&& mv $$scratch/lock requirements.lock && rm -r $$scratch
