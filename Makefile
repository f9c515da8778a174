# Every target sets up what it needs. `make help` lists them.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# To use an environment of your own, as it is: make cora BIN=/its/bin SETUP=
SETUP = $(VENV)/.installed
PIP = $(BIN)/python -m pip install --quiet --constraint constraints.txt

GRAPHS = cora citeseer pubmed photo physics blogcatalog arxiv arxiv-graph reddit products papers100m
TABLES = wine pendigits mnist 20newsgroups covtype seismic blogdata

# DATA is where data sets are looked for and downloaded; RUN is the run folder.
DATA ?= $(GRAPHSHOAL_DATA)
RUN ?= runs/$@
ifneq ($(DATA),)
export GRAPHSHOAL_DATA := $(DATA)
endif

flag = $(if $(2),$(1) "$(2)")
OPTIONS = $(strip --out "$(RUN)" $(call flag,--memory,$(MEMORY)) $(call flag,--threads,$(THREADS)) \
	$(call flag,--device,$(DEVICE)) $(call flag,--scheduler,$(SCHEDULER)) \
	$(call flag,--stage,$(STAGE)) $(call flag,-k,$(K)) $(call flag,--seed,$(SEED)) $(ARGS))

.PHONY: help install install-gpu demo test lint kernel-list reproduce bench bench-scale bench-gpu $(GRAPHS) $(TABLES)

help:
	@echo "make demo          cluster a generated graph; needs no download"
	@echo "make install       set up $(BIN)/graphshoal"
	@echo "make install-gpu   the same, with CUDA builds of torch and FAISS"
	@echo "make test          lint, types and tests"
	@echo "make reproduce     our figures beside the two papers', on the data sets at hand"
	@echo "make bench         quality and speed beside the peers; also bench-scale, bench-gpu"
	@echo "make NAME          download, run and score a data set; resumes when run again"
	@echo "  graphs:          $(GRAPHS)"
	@echo "  SEG_SC's sets:   $(TABLES)"
	@echo "  options:         STAGE= DATA= RUN= MEMORY= THREADS= DEVICE= SCHEDULER= K= SEED= ARGS="

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installing the package brings faiss-cpu back, so a GPU environment repeats its swap.
$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV); the first time takes a few minutes."
	$(PIP) --editable ".[dev]"
	$(if $(wildcard $(VENV)/.gpu),$(swap-faiss))
	@$(BIN)/python -m compileall -q src compute pipeline stages storage
	$(BIN)/python -m graphshoal.compute.kernels.ahead
	@touch $@

$(VENV)/.bench: benchmarks/requirements.txt $(SETUP)
	$(PIP) --requirement $<
	@touch $@

# Both FAISS distributions write the same package, so both go before one is installed.
define swap-faiss
	$(BIN)/python -m pip uninstall --quiet --yes faiss-cpu faiss-gpu
	$(PIP) faiss-gpu
endef

install: $(SETUP)

# `===` rules out a "+cpu" build of the pinned torch.
install-gpu: install
	$(PIP) "$(subst ==,===,$(shell grep '^torch==' constraints.txt))"
	$(swap-faiss)
	@touch $(VENV)/.gpu
	$(BIN)/python -c "import faiss, torch; print('GPUs: torch', torch.cuda.device_count(), '| FAISS', faiss.get_num_gpus())"

demo: install
	$(BIN)/graphshoal synth --nodes 50000 --edges 500000 --features 32 -k 8 --out "$(RUN)-input" > /dev/null
	$(BIN)/graphshoal run --edges "$(RUN)-input/edges.npy" --features "$(RUN)-input/features.npy" \
		--labels "$(RUN)-input/labels.npy" $(OPTIONS)

$(GRAPHS) $(TABLES): install
	$(BIN)/graphshoal run --dataset $@ $(OPTIONS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

kernel-list: install
	$(BIN)/python tests/support/kernel_list.py compute/kernels/usual.jsonl

reproduce: install
	$(BIN)/python benchmarks/reproduce.py $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/quality.py $(ARGS)
	$(BIN)/python benchmarks/levels.py
	$(BIN)/python benchmarks/segsc.py
	$(BIN)/python benchmarks/assign.py
	$(BIN)/python benchmarks/kernels.py
	$(BIN)/python benchmarks/floors.py

bench-scale: install
	$(BIN)/python benchmarks/scale.py $(ARGS)

bench-gpu: $(VENV)/.bench
	$(BIN)/python benchmarks/gpu.py $(ARGS)
