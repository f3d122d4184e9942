# Tests of other builds and on other CPUs. docs/platforms.md describes them. Options for pytest go in ARGS.
.PHONY: sanitize sanitize-quick sanitize-lookups sanitize-threads test-clang test-old-cpus test-installs
.PHONY: wheels test-wheels bench-wheels check-ports

need = @command -v $1 >/dev/null || { echo "make $@ needs $1: $2"; exit 1; }

# Puts the whole package in build/NAME/lib, and leaves the ordinary build alone.
build-apart = $(BIN)/python setup.py --quiet build --build-base build/$1 --build-lib build/$1/lib

# The instruction sets that this CPU runs, the best last.
CPU_ISAS = $(shell $(BIN)/python -c "from adjoint_kernels.pyx import runtime; print(*runtime.supported_isas())")

# The tests that reach every kernel and need no other array library. Add `-k ISA`, or they run the reference too.
CORE := tests/backends/cpu/index tests/backends/cpu/resample tests/backends/cpu/scan tests/backends/cpu/window tests/kernels/testing \
	$(patsubst %,tests/kernels/ops/%.py,dense/test_axes dense/test_layer ranges/test_reductions test_packing)
WITHOUT_PEERS := $(addprefix --ignore=tests/kernels/,adapters arrays/test_inputs.py dropin test_stored.py) -k "not (dask or jax or torch)"

# The checks that are left out triple the time to compile, and calls in place of inline checks shorten it further.
SANITIZERS := -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
	-fno-sanitize=alignment,nonnull-attribute,null,object-size,pointer-overflow,vptr \
	-fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0
# Python is no sanitized program, so the run-time library has to be loaded first. A report ends the process,
# and would be lost if pytest held the file descriptors.
sanitized-tests = PYTHONPATH=$(CURDIR)/build/$1/lib \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=abort_on_error=1:allocator_may_return_null=1:detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16:redzone=128 \
	UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1 $(BIN)/python -m pytest --capture=sys

sanitize: .venv/installed .venv/test.group
	KERNELS_BUILD_FLAGS="$(SANITIZERS)" $(call build-apart,sanitize)
	$(call sanitized-tests,sanitize) $(WITHOUT_PEERS) $(ARGS)

sanitize-quick sanitize-lookups: ISA ?= $(lastword $(CPU_ISAS))
sanitize-quick: .venv/installed .venv/test.group
	KERNELS_BUILD_ISAS=$(ISA) KERNELS_BUILD_FLAGS="$(SANITIZERS)" $(call build-apart,sanitize)
	KERNELS_ISA=$(ISA) $(call sanitized-tests,sanitize) $(CORE) tests/fuzz --isa $(ISA) -k $(ISA) $(ARGS)

# Only the families whose addresses come from their data, which take a third as long to compile. The rest are copied.
LOOKUPS := index ranges resample scan
sanitize-lookups: build .venv/test.group
	KERNELS_BUILD_FAMILIES="$(LOOKUPS)" KERNELS_BUILD_ISAS=$(ISA) KERNELS_BUILD_FLAGS="$(SANITIZERS)" $(call build-apart,lookups)
	cp $(patsubst %,pyx/$(ISA)/%.*.so,axes dense window) build/lookups/lib/adjoint_kernels/pyx/$(ISA)
	KERNELS_ISA=$(ISA) $(call sanitized-tests,lookups) $(filter-out %/window,$(CORE)) tests/fuzz --isa $(ISA) -k $(ISA) $(ARGS)

# ThreadSanitizer needs a whole program of its own, and an address space that is not shuffled.
sanitize-threads:
	mkdir -p build
	$(CXX) -std=c++20 -O1 -g -fsanitize=thread -Ipyx tests/pyx/runtime/races.cpp pyx/runtime/platform/*.cpp -o build/runtime_races
	TSAN_OPTIONS=halt_on_error=1 setarch --addr-no-randomize build/runtime_races

CLANG ?= clang++
test-clang: .venv/installed .venv/test.group
	$(call need,$(CLANG),apt-get install clang)
	CXX="$(CLANG)" $(call build-apart,clang)
	PYTHONPATH=$(CURDIR)/build/clang/lib $(BIN)/python -m pytest $(WITHOUT_PEERS) $(ARGS)

# Emulation is slow, so fewer examples are drawn. Each emulated CPU must also choose its own instruction set.
EMULATED := EXAMPLES=20 SEEDS=1
# QEMU 7 reads the lanes that a masked load leaves out, so there no array may end at an unreadable page.
python-on = qemu-x86_64 -cpu $1,check=off -U OPENBLAS_CORETYPE $(BIN)/python
define test-on-x86
	$(call python-on,$1) -m adjoint_kernels | grep "instruction set: $2"
	$(EMULATED) $(call python-on,$1) -m pytest $(CORE) --isa $2 -k "$2 and not past_the_end" $(ARGS)
endef

test-old-cpus: build .venv/test.group
	$(call need,qemu-x86_64,apt-get install qemu-user)
	$(call test-on-x86,Nehalem,baseline)
	$(call test-on-x86,Haswell,avx2)

# Wheels go in dist/, as in `make wheels VERSION=3.14t TARGETS=windows-x64`.
VERSION := 3.12
TARGETS := linux-x64 linux-arm64 windows-x64 macos-arm64
wheels: .venv/build.group .venv/wheels.group
	$(BIN)/python -m wheels build $(VERSION) $(TARGETS)

test-wheels: $(addprefix test-wheel-,$(filter-out macos-%,$(TARGETS)))
test-wheel-linux-arm64: SETTINGS := $(EMULATED)
test-wheel-linux-arm64: SELECTED := $(CORE) tests/backends/cpu/test_page_edges.py -k baseline
# Wine 8 lacks a function with which pip copies the plugin's files.
test-wheel-windows-x64: SELECTED := -k "not the_plugin_in_the_manual_installs"
test-wheel-%: .venv/wheels.group
	$(SETTINGS) $(BIN)/python -m wheels test $(VERSION) $* $(SELECTED) $(ARGS)

bench-wheels: .venv/wheels.group
	$(BIN)/python -m wheels time $(VERSION)

# The dense family has the most code that is written for one kind of CPU.
FAMILIES := dense
check-ports: .venv/wheels.group
	$(BIN)/python -m wheels check $(FAMILIES)

# Installs the last commit, for the Python that $(PYTHON) names.
test-installs: .venv/test.group
	INSTALL_PYTHON=$(PYTHON) $(BIN)/python -m pytest --noconftest tests/check_installs.py $(ARGS)
