PYTHON ?= python3
BIN := .venv/bin
RIVALS := .venv-bench/bin
SAMPLES := $(basename $(notdir $(wildcard samples/*.yaml)))
PLUGIN = $(addprefix --plugin ,$(wildcard samples/$*.py))
SOURCES := $(shell find ipuc grammar -name '*.py' -o -name '*.lark')
ON_GPU := $(addprefix tests/,cuda ops host backend transforms onnx test_hard_cases.py test_porting.py) \
  $(patsubst %,tests/parallel/test_%.py,pipelines replicas training) \
  $(patsubst %,tests/commands/test_%.py,callbacks checkpoints draining padding python samples)

.PHONY: help demo test fuzz test-gpu test-browser test-pytorch test-onnx test-models lint samples embed classify generate finetune bench docs clean
.DELETE_ON_ERROR:
.PRECIOUS: build/%.ipux

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z -]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: .venv/.runtime | build ## Compile the digit classifier, then train and score it
	$(BIN)/ipuc compile samples/digits.ipuir -o build/digits.ipux
	$(BIN)/ipurun build/digits.ipux samples/digits.yaml

test: lint ## Run the checks of `make lint`, and then the tests
	$(BIN)/pytest -n 2

test-gpu: .venv/.cuda ## Run the tests of what programs compute on an NVIDIA GPU
	$(BIN)/pytest -n 4 --gpu real $(ON_GPU)

test-browser: .venv/.dev ## Try the HTML report in Chromium, which must be installed
	$(BIN)/pytest tests/browser

fuzz: .venv/.dev ## Try damaged files, and 20,000 random programs; ARGS="--help"
	IPUC_MUTATIONS=10000 IPUC_KILLS=100 $(BIN)/pytest -n 2 tests/fuzz/test_readers.py tests/commands/test_checkpoints.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz $(ARGS)

test-pytorch: .venv-bench/.rivals ## Check training against PyTorch, which `make test` leaves out
	$(RIVALS)/pytest tests/pytorch

test-onnx: .venv/.dev ## Run all the node tests of the onnx package
	$(BIN)/python -m tests.onnx.conformance

test-models: .venv-bench/.rivals ## Download pretrained models, and check them against their rivals
	$(RIVALS)/pytest tests/models

lint: .venv/.dev ## Check style, types and the layers of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

samples: $(SAMPLES:%=run-%) ## Compile each sample and run it against its manifest

embed classify generate finetune: .venv-bench/.rivals ## Run a sample on a pretrained model; ARGS="--help"
	$(RIVALS)/python samples/models/$@.py $(ARGS)

bench: .venv-bench/.rivals ## Time ipuc beside its rivals; ROWS="mlp op-*" chooses
	$(RIVALS)/python -m benchmarks $(ROWS:%='%')

docs: .venv/.dev | build ## Generate docs/ops.md and the README's picture
	$(BIN)/python -m ipuc.ops.manual > build/ops.md
	mv build/ops.md docs/ops.md
	$(BIN)/ipuc viz samples/pipeline.ipuir -o docs/pictures/pipeline.svg

clean: ## Remove products and caches, and keep the virtual environments
	rm -rf build dist .*_cache .hypothesis
	find benchmarks ipuc tests -name __pycache__ -prune -exec rm -rf {} +

# Two rules to copy into your own project. There, a bundle depends only on your program's files.

build/%.ipux: samples/%.ipuir $(SOURCES) .venv/.runtime | build
	$(BIN)/ipuc compile $< -o $@ $(PLUGIN)

run-%: build/%.ipux samples/%.yaml
	$(BIN)/ipurun $^ $(PLUGIN)

build:
	mkdir -p $@

# Each environment has a stamp for what is installed in it.

.venv/pyvenv.cfg .venv-bench/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

.venv/.runtime: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.runtime

.venv/.cuda: pyproject.toml .venv/.dev
	$(BIN)/python -m pip install --quiet --editable '.[cuda]'
	@touch $@

.venv-bench/.rivals: benchmarks/requirements.txt pyproject.toml | .venv-bench/pyvenv.cfg
	$(RIVALS)/python -m pip install --quiet --requirement $< --editable '.[mpi,onnx]' pytest
	$(RIVALS)/python -m pip uninstall --quiet --yes openvino-telemetry
	@touch $@
