# Each target sets up what it needs in $(VENV). To choose versions:
#   make test PYTHON=python3.12 JAX=jax==0.11.2 VENV=.venv-0.11
PYTHON ?= python3
JAX ?= jax
VENV ?= .venv
# Qwix, AQT, Keras and Flax hold JAX below 0.12. LIBRARIES=no skips their tests, to try the newest.
LIBRARIES ?= yes

BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check
LAUNCHER := $(wildcard ffi/*.cc ffi/*.h)
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | \
                  sed -nE '1s/^([0-9]+)\..*/\1/p')

# Every install builds the launcher, so lint, test and bazel share one.
ifeq ($(LIBRARIES),yes)
  TOOLS := $(VENV)/.extra-dev,libraries
  TEST_SETUP := $(VENV)/.libraries
else
  TOOLS := $(VENV)/.extra-dev
  TEST_SETUP := $(TOOLS)
endif

ifeq ($(DRIVER),)
  CUDA_EXTRA := nvrtc
  TEST_SETUP += $(VENV)/.xla-gpu-compiler
  # JAX's CUDA plugin then loads without asking for a GPU.
  export JAX_PLATFORMS := cpu
else
  CUDA_EXTRA := $(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || echo cuda12)
endif

.PHONY: demo setup test lint bench bazel
.NOTPARALLEL:

demo: $(VENV)/.extra-bench
	$(BIN)/jax-dotopt demo

setup: $(TEST_SETUP)

# The workers share one GPU, so none may claim most of its memory.
test: setup
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest -n auto --maxprocesses 4 \
	  --dist worksteal $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	find ffi tests -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' | \
	  xargs $(BIN)/clang-format --dry-run --Werror

bench: $(VENV)/.extra-bench
	$(BIN)/python -m benchmarks $(ARGS)

# With no network: make bazel ARGS=--config=offline
bazel: $(TOOLS)
	PYTHON=$(abspath $(BIN)/python) bazel build $(ARGS) //:_launcher.so
	PYTHONPATH=bazel-bin $(BIN)/python -c 'import _launcher'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.extra-%: pyproject.toml CMakeLists.txt $(LAUNCHER) | $(BIN)/python
	$(INSTALL) '$(JAX)' --editable '.[$(CUDA_EXTRA),$*]'
	touch $@

# Their tests skip themselves if this import fails, so it has to fail here first.
$(VENV)/.libraries: $(TOOLS)
	$(BIN)/python -c 'import benchmarks.libraries'
	touch $@

# XLA:GPU's compiler with ptxas, libdevice and cuda.h, and none of CUDA's large libraries.
$(VENV)/.xla-gpu-compiler: $(TOOLS)
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	  $(INSTALL) --no-deps jax-cuda13-pjrt==$$version jax-cuda13-plugin==$$version
	$(INSTALL) 'nvidia-cuda-nvcc==13.*' 'nvidia-cuda-runtime==13.*' 'nvidia-nvvm==13.*'
	touch $@
