# Each goal works alone: it makes .venv and installs what it needs, at the pins in constraints.txt.

PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
CORE_PACKAGES := click doit platformdirs pyyaml rich urllib3 watchfiles xxhash \
	botocore hypothesis jinja2 obstore omegaconf onnx onnx-graphsurgeon onnx-ir onnxruntime \
	psutil pytest pytest-xdist safetensors
CORE_TESTS := tests/core tests/workspace
FAST_TESTS := $(addprefix tests/,core/test_build.py core/test_config.py core/test_tracking.py \
	rules/test_custom.py rules/test_export.py rules/test_merge.py \
	runtime stages/onnx/split stages/plugins stages/verify)

# What may differ between releases of torch: tracing, translating, and following weights.
TORCH_TESTS := $(addprefix tests/stages/export/test_,$(addsuffix .py, \
	exporters failures formulas guards library_failures options pretrained relink repeats sources translations \
	weight_tracker))
TORCH_ENV = .tools/torch-$(TORCH)
# Each release of torch has its own limits for these.
TORCHS_OWN := torch|fsspec|networkx|sympy|typing_extensions

.PHONY: demo test pytest test-fast test-models test-core test-torch lint bench

demo: .venv/demo.stamp
	$(BIN)/compile build 'digits*' 'resnet*' 'sentiment*'

test: lint pytest

pytest: .venv/dev.stamp
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# A part of each layer, in under a minute.
test-fast: .venv/dev.stamp
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow and not models" $(FAST_TESTS)

test-models: .venv/dev.stamp .tools/transformers-js/stamp .tools/optimum/stamp
	$(BIN)/pytest -m models

# The engine alone, on any Python: make test-core PYTHON=python3.13. It installs no PyTorch.
test-core:
	$(PYTHON) -m venv --clear .tools/core
	.tools/core/bin/pip install --quiet --constraint constraints.txt $(CORE_PACKAGES)
	.tools/core/bin/pip install --quiet --no-deps --editable .
	.tools/core/bin/pytest --numprocesses 2 --dist worksteal -m "not slow" $(CORE_TESTS)

# The export tests on another release of torch: make test-torch TORCH=2.9.1.
# With OLDEST=1, each other dependency is the oldest that pyproject.toml allows.
test-torch:
	$(if $(TORCH),,$(error name a release of torch, as in: make test-torch TORCH=2.9.1))
	$(PYTHON) -m venv --clear $(TORCH_ENV)
	$(TORCH_ENV)/bin/pip install --quiet --constraint constraints.txt uv
	grep -vE '^($(TORCHS_OWN))==' constraints.txt > $(TORCH_ENV)/constraints.txt
	$(TORCH_ENV)/bin/uv pip install --quiet --python $(TORCH_ENV) --editable ".[hf]" torch==$(TORCH) \
		$(if $(OLDEST),--resolution lowest-direct,--constraint $(TORCH_ENV)/constraints.txt) \
		$$(grep -E '^(kornia|pytest|pytest-xdist)==' constraints.txt)
	$(TORCH_ENV)/bin/pytest $(TORCH_TESTS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(BENCH)
	$(BIN)/python -m benchmarks.report

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The clients that the tests of packages run. Without transformers.js, `make test` skips its tests.
.tools/transformers-js/stamp:
	npm install --prefix $(@D) --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel error \
		@huggingface/transformers@4.3.2
	touch $@

# Optimum needs an older transformers than modelmake does.
.tools/optimum/stamp:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet optimum-onnx==0.1.0 onnxruntime==1.32.0 sentence-transformers==5.7.0 \
		torch==2.13.0
	touch $@

.venv/demo.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[hf]" scikit-learn
	touch $@

# pip would compile on one core, and the libraries' own tests too. A few of their files are not valid Python.
.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev,dask,executorch,hf,openvino,peft,s3,tensorrt,tflite]" --no-compile
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/' .venv/lib || true
	$(BIN)/python -m compileall -q compiler
	touch $@ .venv/demo.stamp
