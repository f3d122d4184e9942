# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: build fuzz gpu-check gpu-model test test-cuda test-heavy test-patched test-plugin test-wide demo demo-interop docs lint clean
.PHONY: test-patched-sample cpu-threads dashboard bench-compare bench-peers bench-programs bench-dropins bench-tasks bench-check

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(PIP) "pip>=25.1"

# One stamp for each dependency group of pyproject.toml.
.PRECIOUS: .venv/%.group
.venv/%.group: pyproject.toml | $(BIN)/python
	$(PIP) --group $*
	@touch $@

# On Linux, PyPI's PyTorch brings gigabytes of CUDA, and its own CPU build does not. `make TORCH_INDEX=` asks for PyPI's.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
.venv/test.group .venv/peers.group .venv/interop.group: | .venv/torch
.venv/torch: | $(BIN)/python
	$(PIP) --no-deps --retries 0 --group torch $(addprefix --extra-index-url=,$(TORCH_INDEX))
	@touch $@

# The kernels are left to `build`, which unlike pip compiles only what changed.
.venv/installed: .venv/build.group setup.py
	KERNELS_BUILD_FAMILIES=none $(PIP) --no-build-isolation --no-deps --editable .
	@touch $@

build: .venv/installed
	@echo "Compiling the kernels that changed; each instruction set takes about two minutes on two cores"
	$(BIN)/python setup.py --quiet build_ext --inplace

test: build .venv/test.group
	$(BIN)/python -m pytest --numprocesses=auto --dist=worksteal

# Arrays of more than 2**31 elements, and a million calls that must not leak. Needs 6 GB of memory.
test-heavy: build .venv/test.group
	$(BIN)/python -m pytest -m heavy $(ARGS)

# Other libraries' own tests under `patch`, as in `make test-patched ARGS="--sample scipy"`.
test-patched: build .venv/test.group
	$(BIN)/python tests/patched_suites.py $(ARGS)

test-patched-sample: build .venv/test.group
	$(BIN)/python tests/patched_suites.py --sample

# Generated calls against the reference backend, as in `make fuzz ARGS="max_pool avg_pool --cases 100000"`.
fuzz: build .venv/test.group
	cd tests && ../$(BIN)/python -m fuzz $(ARGS)

# The example plugin goes into a folder of its own, so that .venv never has it.
test-plugin: build .venv/test.group
	rm -rf build/plugin
	$(PIP) --no-deps --target build/plugin examples/plugin/
	PYTHONPATH=build/plugin KERNELS_BACKEND=precise $(BIN)/python -m pytest examples/plugin

# Needs no GPU. Python is no sanitized program, so the simulator's AddressSanitizer has to be loaded first.
CUDA_TESTS := $(BIN)/python -m pytest --confcutdir tests/cuda -o pythonpath=tests/cuda
test-cuda: .venv/installed .venv/cuda.group
	$(CUDA_TESTS) tests/cuda/compiled
	$(CUDA_TESTS) tests/cuda/mocked
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=4 \
		$(CUDA_TESTS) --capture=sys tests/cuda/simulated

# What each workload of the GPU race would cost, as in `make gpu-model ARGS=pool/`. Needs no GPU.
gpu-model: .venv/installed .venv/cuda.group
	PYTHONPATH=. $(BIN)/python tests/cuda/gpu_model.py $(ARGS)

# These two need no network: $(PYTHON) must have Cython and setuptools already, and for the first CuPy and a GPU.
RESULTS ?= build/gpu-results
INSTALL_OFFLINE := $(PYTHON) -m pip install --quiet --no-index --no-build-isolation --no-deps --target
gpu-check:
	rm -rf build/gpu-check
	KERNELS_BUILD_FAMILIES=none $(INSTALL_OFFLINE) build/gpu-check .
	PYTHONPATH=build/gpu-check:. RESULTS=$(RESULTS) $(PYTHON) tests/cuda/gpu_check.py

cpu-threads:
	rm -rf build/cpu-threads && mkdir -p $(RESULTS)
	$(INSTALL_OFFLINE) build/cpu-threads .
	PYTHONPATH=build/cpu-threads:. $(PYTHON) tests/cuda/cpu_threads.py > $(RESULTS)/cpu-threads.txt
	cat $(RESULTS)/cpu-threads.txt

# Runs the AVX-512 vector width and tile shapes on a CPU that has only AVX2.
test-wide: build .venv/test.group
	KERNELS_BUILD_ISAS=avx512_on_avx2 $(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m pytest --numprocesses=auto --isa avx512_on_avx2 -k avx512_on_avx2

include tests/platforms.mk

# It needs only the kernels that this CPU will run, which take a third as long to compile.
demo: .venv/installed .venv/demo.group
	KERNELS_BUILD_ISAS=$(lastword $(CPU_ISAS)) $(MAKE) --no-print-directory build
	$(BIN)/python examples/programs/cells.py
	$(BIN)/python -m adjoint_kernels examples/programs/cells.py
	$(BIN)/python examples/pool_photograph.py
	$(BIN)/python examples/filter_photograph.py
	$(BIN)/python examples/align_photographs.py
	$(BIN)/python examples/rolling_co2.py
	$(BIN)/python examples/train_digits.py
	$(BIN)/python examples/train_embeddings.py

# Downloads 490 MB of weights, and writes 10 GB to a temporary folder.
# transformers brings a package named `kernels`, which the demo does not need, and which would hide this library's alias.
demo-interop: build .venv/interop.group
	$(BIN)/python -m pip uninstall --quiet --yes kernels
	$(BIN)/python examples/crossing_cost.py
	$(BIN)/python examples/shared_cores.py
	$(BIN)/python examples/accelerate_models.py
	$(BIN)/python examples/larger_than_memory.py

# The API reference, from the docstrings.
docs: build .venv/test.group .venv/docs.group
	$(BIN)/pdoc --no-show-source --output-directory build/api adjoint_kernels \
		$(addprefix adjoint_kernels.,dropin.bottleneck dropin.ndimage dropin.torch_scatter dropin.nn plugin)
	@echo "Open build/api/index.html"

# docs/benchmarks.md describes these. Options go in ARGS, as in `make bench-peers ARGS=--help`.
TOOLS := asv_benchmarks/tools
$(TOOLS)/node_modules: $(TOOLS)/package-lock.json
	npm ci --prefix $(TOOLS) --ignore-scripts --no-audit --no-fund

dashboard: $(TOOLS)/node_modules .venv/installed .venv/asv.group
	$(BIN)/python -m asv_benchmarks.tools.dashboard $(ARGS)

bench-compare: .venv/installed .venv/asv.group
	$(BIN)/python -m asv_benchmarks.tools.compare $(ARGS)

bench-peers: build .venv/peers.group
	$(BIN)/python -m asv_benchmarks.tools.race $(ARGS)

bench-programs: build .venv/test.group
	$(BIN)/python -m asv_benchmarks.tools.whole_programs $(ARGS)

bench-dropins: build .venv/peers.group
	$(BIN)/python -m asv_benchmarks.tools.sweep $(ARGS)

bench-tasks: build .venv/asv.group
	$(BIN)/python -m asv_benchmarks.tools.tasks $(ARGS)

bench-check: build .venv/asv.group
	$(BIN)/python -m asv check --python=same
	$(BIN)/python -m asv_benchmarks.tools.rehearse

# mypy needs the source folders under their package's name.
lint: .venv/build.group .venv/lint.group
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $$(find pyx cuda -name "*.[ch]pp" -o -name "*.cu" -o -name "*.cuh")
	rm -rf build/typed && mkdir -p build/typed
	cp -r kernels build/typed/adjoint_kernels && cp -r backends pyx build/typed/adjoint_kernels
	cp -r examples/plugin/src/adjoint_kernels_precise asv_benchmarks wheels build/typed
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy \
		-p adjoint_kernels -p adjoint_kernels_precise -p asv_benchmarks -p wheels

clean:
	rm -rf build .venv/installed
	find pyx -name "*.so" -delete
