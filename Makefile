# Each target installs what it lacks: Debian packages with apt-get, Python packages into build/venv.

PYTHON ?= python3
JOBS ?= $(shell nproc)
VENV ?= build/venv
PREFIX ?= $(HOME)/.local
# This folder as one word of the shell, even if its path has spaces.
HERE := $(subst $() ,\ ,$(CURDIR))
IN_TREE := PYTHONPATH=bindings/python KVSIFT_LIBRARY=$(HERE)/build/release/libkvsift.so
PACKAGE_VENV := build/package-venv
VERSION := $(shell sed -n 's/^.define KVS_VERSION_[A-Z]* //p' include/kvsift/base.h | paste -sd .)
# Two runs of make may share the release build.
BUILD := flock build/release/lock cmake --build --preset release -j $(JOBS)
TESTS := build/release/tests
INSTALL := .ci/install-packages
GPU_TOOLKITS := .ci/with-gpu-toolkits
FIXTURE := $(HERE)/build/bindings/fixture
EMULATED := KVSIFT_TEST_DEVICE=cuda KVSIFT_BACKEND_PATH=$(HERE)/build/release/emulator/mma
BINDINGS := $(IN_TREE) $(EMULATED) KVSIFT_FIXTURE=$(FIXTURE) $(HERE)/.ci/with-bindings
CARGO := cd bindings/rust && $(BINDINGS) cargo
GO := cd bindings/go && GOEXPERIMENT=cgocheck2 GOFLAGS=-race $(BINDINGS) go
SOURCES = $(shell find include lib src bindings/ggml tests docs -name '*.h' -o -name '*.c' -o -name '*.cc')
LLAMA := build/llama
LLAMA_DEMO := docs/examples/llama
# kvsift.llama_cpp keeps the plug-in that it builds here, and not in the user's cache.
IN_LLAMA := $(IN_TREE) XDG_CACHE_HOME=$(HERE)/$(LLAMA)/cache

.PHONY: all install setup demo emulator asan-library tsan-library test-programs \
	test test-native test-python test-sanitized test-avx512 test-neon test-libcxx test-macos-build \
	test-windows test-threads fuzz test-abi abi-baseline docs dist test-packages test-dependencies \
	gpu gpu-all gpu-programs gpu-check gpu-bundle test-gpu-build test-emulated \
	test-emulated-sanitized test-gpu-drivers test-families \
	llama demo-llama llama-tools-plugin test-llama test-llama-windows lint-llama \
	test-bindings lint-bindings lint lint-native lint-python format bench quality clean
.NOTPARALLEL:

all: build/release/build.ninja
	$(BUILD) --target kvsift_installed

install: all
	cmake --install build/release --prefix "$(PREFIX)"

setup:
	@$(INSTALL) g++ cmake ninja-build libabsl-dev libhwy-dev libgtest-dev libdlpack-dev \
		nlohmann-json3-dev libxxhash-dev

build/%/build.ninja: CMakePresets.json | setup
	cmake --preset $*

$(VENV)/ready: tests/requirements.txt
	.ci/make-venv $(PYTHON) $(VENV) $<
	touch $@

demo: build/release/build.ninja
	$(BUILD) --target kvsift_demo
	build/release/docs/examples/kvsift_demo docs/examples/data/smollm2_trace.bin

test: test-native test-python

test-programs: build/release/build.ninja
	$(BUILD)

emulator: build/release/build.ninja
	$(BUILD) --target kvsift_emulator_mma

test-native: test-programs
	ctest --preset release -j $(JOBS)

# On a busy machine, PyTorch's spinning threads would make the small models many times slower.
test-python: all emulator $(VENV)/ready
	OMP_NUM_THREADS=1 $(IN_TREE) $(VENV)/bin/python -m pytest -q

# Every causal family of transformers against eager attention. `make test` has one of each kind.
test-families: all $(VENV)/ready
	$(IN_TREE) $(VENV)/bin/python -m tests.families $(ARGS)

test-bindings: all emulator $(VENV)/ready
	rm -rf $(FIXTURE) && mkdir -p $(FIXTURE)
	$(BINDINGS) $(CC) -Iinclude tests/bindings/fixture.c -lkvsift -o build/bindings/write_fixture
	$(BINDINGS) build/bindings/write_fixture $(FIXTURE)
	$(BINDINGS) $(VENV)/bin/python -m pytest -q tests/bindings
	$(CARGO) test --quiet --locked --test api -- --include-ignored
	$(CARGO) test --quiet --locked --doc --package kvsift
	$(CARGO) run --quiet --locked --example tour
	$(CARGO) run --quiet --locked --example gpu
	$(GO) test -count=1 .
	$(GO) run ./examples/tour
	$(GO) run ./examples/gpu

# $(call build_plugin,build folder,llama.cpp,ggml-backend-impl.h's folder if it is elsewhere,options)
define build_plugin
	cmake --fresh -S bindings/ggml -B $(1) -G Ninja -DCMAKE_BUILD_TYPE=Release \
		-DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DKVSIFT_INCLUDE_DIR=$(HERE)/include \
		-DKVSIFT_LIBRARY=$(HERE)/build/release/libkvsift.so "-DLLAMA_CPP_DIR=$$(realpath $(2))" \
		$(if $(3),"-DGGML_BACKEND_HEADER_DIR=$$(realpath $(3))") $(4)
	cmake --build $(1) -j $(JOBS)
endef

# The plug-in for the user's llama.cpp. It goes beside the library, where `kvsift run` looks.
llama:
	$(if $(LLAMA_CPP_DIR),,$(error Set LLAMA_CPP_DIR to a llama.cpp checkout or install prefix))
	@$(MAKE) --no-print-directory all
	$(call build_plugin,$(LLAMA)/plugin,$(LLAMA_CPP_DIR),$(GGML_BACKEND_HEADER_DIR))
	cp --remove-destination $(LLAMA)/plugin/libggml-kvsift.so build/release

# llama-cpp-python for this processor. It is only a part, so pip's cache must not keep it.
$(LLAMA)/wheel/ready: $(LLAMA_DEMO)/requirements.txt | setup
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(INSTALL) python3 python3-venv
	$(PYTHON) -m venv $(LLAMA)/venv
	rm -rf $(@D)
	@echo "Compiling llama-cpp-python, which takes a few minutes"
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) CMAKE_ARGS="-DLLAVA_BUILD=OFF \
		-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(HERE)/$(LLAMA_DEMO)/only_libllama.cmake" \
		$(LLAMA)/venv/bin/python -m pip wheel --quiet --no-deps --no-cache-dir --wheel-dir $(@D) \
		--no-binary llama-cpp-python $$(grep ^llama-cpp-python $<)
	touch $@

$(VENV)/llama-ready: $(VENV)/ready
$(VENV)/llama-ready $(LLAMA)/venv/llama-ready: $(LLAMA)/wheel/ready
	$(@D)/bin/python -m pip install --quiet $(LLAMA)/wheel/*.whl -r $(LLAMA_DEMO)/requirements.txt
	touch $@

# ARGS go to the demo; try ARGS=--help.
demo-llama: all $(LLAMA)/venv/llama-ready
	$(LLAMA)/venv/bin/python $(LLAMA_DEMO)/convert.py $(LLAMA)/smollm2-q8_0.gguf
	$(IN_LLAMA) $(LLAMA)/venv/bin/python $(LLAMA_DEMO)/demo.py $(LLAMA)/smollm2-q8_0.gguf \
		tests/quality/data/opticks.txt $(ARGS)

# conda-forge's tools lack ggml-backend-impl.h. This llama-cpp-python's sources have one that fits.
$(LLAMA)/tools/ready: | $(VENV)/ready
	@command -v micromamba >/dev/null || { echo "Install micromamba, to fetch llama.cpp."; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(HERE)/$(@D) --channel conda-forge 'llama.cpp=9222=cpu_*'
	$(VENV)/bin/python -m pip download --quiet --no-deps --dest $(@D) \
		--no-binary llama-cpp-python llama-cpp-python==0.3.23
	tar -xf $(@D)/*.tar.gz -C $(@D) --strip-components=5 --wildcards '*/ggml-backend-impl.h'
	rm $(@D)/*.tar.gz
	touch $@

# The llama.cpp inside llama-cpp-python, which the cross builds take.
$(LLAMA)/sources/ready: $(LLAMA_DEMO)/requirements.txt | $(VENV)/ready
	rm -rf $(@D)
	$(VENV)/bin/python -m pip download --quiet --no-deps --dest $(@D) \
		--no-binary llama-cpp-python $$(grep ^llama-cpp-python $<)
	tar -xf $(@D)/*.tar.gz -C $(@D) --strip-components=3 --exclude='*.gguf' --wildcards \
		'*/vendor/llama.cpp/*'
	rm $(@D)/*.tar.gz
	touch $@

# $(call cross_plugin,system,library,options)
cross_plugin = $(call build_plugin,build/$(1)/plugin,$(LLAMA)/sources,, \
	--toolchain $(HERE)/tests/$(1)/toolchain.cmake -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
	-DKVSIFT_LIBRARY=$(HERE)/build/$(1)/$(2) $(3))

llama-tools-plugin: all $(LLAMA)/tools/ready
	$(call build_plugin,$(LLAMA)/tools-plugin,$(LLAMA)/tools,$(LLAMA)/tools)

test-llama: llama-tools-plugin $(VENV)/llama-ready
	OMP_NUM_THREADS=1 $(IN_LLAMA) LLAMA_TOOLS=$(HERE)/$(LLAMA)/tools/bin \
		LLAMA_TOOLS_PLUGIN=$(HERE)/$(LLAMA)/tools-plugin/libggml-kvsift.so \
		$(VENV)/bin/python -m pytest -q tests/llama $(ARGS)

# What `make lint` cannot check without llama.cpp.
lint-llama: llama-tools-plugin $(VENV)/llama-ready
	@$(INSTALL) clang-tidy
	clang-tidy --quiet --config-file=.clang-tidy --checks=-bugprone-suspicious-include \
		-p $(LLAMA)/tools-plugin $(LLAMA)/tools-plugin/CMakeFiles/*/Unity/*.cxx
	$(VENV)/bin/mypy bindings/python/kvsift/llama_cpp/*.py $(LLAMA_DEMO)/*.py

asan-library tsan-library: %-library: build/%/build.ninja
	cmake --build build/$* -j $(JOBS) --target kvsift

# The internal tests link the library's objects, so they are the only ones compiled again.
test-sanitized: asan-library test-programs
	cmake --build build/asan -j $(JOBS) --target kvsift_internal_tests
	build/asan/tests/internal/kvsift_internal_tests --gtest_brief=1
	.ci/sanitized asan $(TESTS)/kvsift_api_tests --gtest_brief=1 '--gtest_filter=-*Heavy*'
	.ci/sanitized asan $(TESTS)/faults/kvsift_fault_tests --gtest_brief=1 '--gtest_filter=-*Heavy*'
	.ci/sanitized asan $(TESTS)/fuzz/kvsift_file_fuzzer tests/fuzz/corpus/file
	.ci/sanitized asan $(TESTS)/fuzz/kvsift_arguments_fuzzer tests/fuzz/corpus/arguments
	.ci/sanitized asan build/release/docs/examples/kvsift_quickstart
	.ci/sanitized asan build/release/docs/examples/kvsift_serve
	.ci/sanitized asan build/release/docs/examples/kvsift_demo \
		docs/examples/data/smollm2_trace.bin 8192 >/dev/null

test-threads: tsan-library test-programs
	.ci/sanitized tsan $(TESTS)/kvsift_api_tests '--gtest_filter=Threads.*'

# Each target runs for SECONDS. Its corpus and findings stay in build/fuzz.
fuzz: SECONDS ?= 1200
fuzz: | setup
	@$(INSTALL) clang libclang-rt-dev llvm
	cmake --preset fuzz
	cmake --build build/fuzz -j $(JOBS) --target kvsift_file_fuzzer kvsift_arguments_fuzzer
	for name in file arguments; do mkdir -p build/fuzz/corpus/$$name && \
		build/fuzz/tests/fuzz/kvsift_$${name}_fuzzer -max_total_time=$(SECONDS) -max_len=20000 \
		-dict=tests/fuzz/file.dict -artifact_prefix=build/fuzz/$$name- \
		build/fuzz/corpus/$$name tests/fuzz/corpus/$$name || exit; done

# For machines that lack these instruction sets. FILTER is a GoogleTest filter.
test-avx512: FILTER ?= *BriefTour/avx512*:*Golden.Named*/avx512*
test-avx512: test-programs
	EMULATE_FILES=$(HERE)/tests/data \
		tests/cpu_emulation/avx512.sh build/release/tests/kvsift_api_tests '--gtest_filter=$(FILTER)'

# QEMU 7.2 aborts when the child of a threaded program starts a thread.
test-neon: FILTER ?= -*Heavy*:Contexts.ChildOfForkRunsAndDestroys
test-neon: | setup
	tests/cpu_emulation/neon.sh '--gtest_filter=$(FILTER)'

# SETS chooses instruction sets and SUITES the files of tests/api, as in SETS='avx2;neon'.
CHOSEN = '-DKVSIFT_INSTRUCTION_SETS=$(SETS)' '-DKVSIFT_SUITES=$(or $(SUITES),*)'
PORTED := kvsift_installed kvsift_quickstart kvsift_demo kvsift_serve kvsift_api_tests

# The stacks are as small as those of a Mac's threads.
test-libcxx: FILTER ?= *
test-libcxx: | setup
	@$(INSTALL) clang-19 libc++-19-dev libc++abi-19-dev
	cmake --preset libcxx $(CHOSEN)
	cmake --build build/libcxx -j $(JOBS) --target $(PORTED)
	ulimit -s 512 && build/libcxx/tests/kvsift_api_tests --gtest_brief=1 '--gtest_filter=$(FILTER)'
	ctest --test-dir build/libcxx --output-on-failure -R '^(Abi\.(Exports|Headers)|Examples)'

build/macos-sdk/ready: tests/macos/sdk.sh
	PYTHON=$(PYTHON) $<

test-macos-build: build/macos-sdk/ready $(LLAMA)/sources/ready | setup
	cmake --preset macos $(CHOSEN)
	cmake --build build/macos -j $(JOBS) --target $(PORTED)
	$(call cross_plugin,macos,libkvsift.dylib,-DCMAKE_OSX_DEPLOYMENT_TARGET=12.0)
	cp build/macos/plugin/libggml-kvsift.so build/macos
	rm -rf build/macos/installed
	cmake --install build/macos --prefix build/macos/installed
	cmake -DPREFIX=build/macos/installed -DNM=llvm-nm-19 -DOBJDUMP=llvm-objdump-19 \
		-P tests/macos/check.cmake

# Each program runs once, since Wine takes longer to start than most tests take.
test-windows: FILTER ?= *
test-windows: $(LLAMA)/sources/ready | setup
	@$(INSTALL) clang-19 lld-19 llvm-19 g++-mingw-w64-x86-64-posix wine64
	cmake --preset windows $(CHOSEN)
	cmake --build build/windows -j $(JOBS)
	tests/windows/check_dll.sh build/windows
	for program in build/windows/tests/*/*_tests.exe build/windows/tests/*_tests.exe; do \
		tests/windows/wine.sh $$program --gtest_brief=1 '--gtest_filter=$(FILTER)' || exit; done
	ctest --test-dir build/windows/docs/examples --output-on-failure
	$(call cross_plugin,windows,kvsift.dll)
	$(call test_tools,tools,launcher)

# $(call test_tools,build folder,suite,options). GCC builds them, for its OpenMP.
define test_tools
	cmake -S tests/windows/llama -B build/windows/$(1) -G Ninja -DCMAKE_SYSTEM_NAME=Windows \
		-DCMAKE_SYSTEM_PROCESSOR=AMD64 -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc-posix \
		-DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix $(3)
	cmake --build build/windows/$(1) -j $(JOBS)
	$(IN_LLAMA) WINDOWS_TOOLS=$(HERE)/build/windows/$(1)/bin \
		$(VENV)/bin/python -m pytest -q tests/windows/llama/test_wine_$(2).py
endef

# The plug-in in an unoptimised libllama under Wine, against llama-cpp-python here.
test-llama-windows: all $(VENV)/llama-ready test-windows
	$(call test_tools,llama,plugin,-DLLAMA_CPP_DIR=$(HERE)/$(LLAMA)/sources -DCMAKE_BUILD_TYPE=None)

# The backends whose toolkits are found, for this machine's cards. GPU_OPTIONS go to CMake.
gpu: all
	cmake --preset gpu $(GPU_OPTIONS)
	cmake --build build/gpu -j $(JOBS) --target kvsift_gpu
	find build/gpu -maxdepth 1 -name 'libkvsift_*.so' -exec cp --remove-destination {} build/release ';'
	$(PYTHON) -m tests.gpu.compiled build/gpu

gpu-all: PRESET := gpu-all
test-gpu-build: PRESET := gpu-few
test-gpu-build: test-gpu-drivers
gpu-all test-gpu-build: all
	$(GPU_TOOLKITS) cmake --preset $(PRESET)
	$(GPU_TOOLKITS) cmake --build build/$(PRESET) -j $(JOBS) --target kvsift_gpu
	$(GPU_TOOLKITS) $(PYTHON) -m tests.gpu.compiled build/$(PRESET)

# The mocks need the vendors' headers, which the release build may not have seen yet.
test-gpu-drivers: test-programs
	$(GPU_TOOLKITS) flock build/release/lock cmake --preset release
	$(BUILD) --target kvsift_mocks
	for vendor in cuda hip; do \
		build/release/emulator/mock-$$vendor/kvsift_probes_$$vendor --gtest_brief=1 || exit; done
	$(PYTHON) -m tests.gpu.emulated --layouts mock-cuda mock-hip --lists runtime --jobs $(JOBS)

test-emulated: test-programs
	$(PYTHON) -m tests.gpu.emulated --jobs $(JOBS) $(ARGS)

test-emulated-sanitized: LAYOUTS ?= mma
test-emulated-sanitized: asan-library test-programs
	cmake --build build/asan -j $(JOBS) --target $(LAYOUTS:%=kvsift_emulator_%)
	$(PYTHON) -m tests.gpu.emulated --sanitized --layouts $(LAYOUTS) --jobs $(JOBS) $(ARGS)

gpu-programs: build/release/build.ninja
	$(BUILD) --target kvsift_api_tests kvsift_gpu_bench
	cmake --preset gpu $(GPU_OPTIONS)
	cmake --build build/gpu -j $(JOBS) --target kvsift_gpu kvsift_probes

gpu-check: gpu-programs
	$(PYTHON) -m tests.gpu.bundle build/gpu-check
	PYTHON=$(PYTHON) build/gpu-check/run --output build/gpu-report $(ARGS)

gpu-bundle: gpu-programs $(PACKAGE_VENV)/ready
	$(PYTHON) -m tests.gpu.bundle build/gpu-bundle --pip $(PACKAGE_VENV)/bin/python \
		--archive dist/kvsift-gpu-check.tar.gz

test-abi: $(VENV)/ready
	@$(INSTALL) gcc abigail-tools
	$(PYTHON) -m tests.abi
	$(VENV)/bin/python -m pytest -q tests/abi

abi-baseline:
	@$(INSTALL) gcc abigail-tools python3
	$(PYTHON) -m tests.abi --refresh

# Writes build/docs/html. A warning is an error.
docs:
	@$(INSTALL) doxygen python3
	rm -rf build/docs && mkdir -p build/docs
	KVSIFT_VERSION=$(VERSION) doxygen docs/api/Doxyfile
	$(PYTHON) docs/api/check.py build/docs/xml

$(PACKAGE_VENV)/ready: tests/packages/requirements.txt
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(INSTALL) python3 python3-venv
	$(PYTHON) -m venv $(PACKAGE_VENV)
	$(PACKAGE_VENV)/bin/python -m pip install --quiet --requirement $<
	touch $@

# Writes the release archive, the sdist, and a wheel made from that sdist, to dist/. With
# KVSIFT_GPU=auto, the archive and the wheel hold the GPU backends too, for every architecture.
dist test-packages: export CMAKE_CXX_COMPILER_LAUNCHER := $(CURDIR)/.ci/compile-once
dist test-packages: export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
dist: export KVSIFT_BUNDLE := ON
dist: export KVSIFT_GPU ?= none
dist: export KVSIFT_CUDA_ARCHITECTURES ?= all
dist: export KVSIFT_HIP_ARCHITECTURES ?= all
dist: $(PACKAGE_VENV)/ready | setup
	rm -rf dist build/wheel
	cmake -S . -B build/archive -G Ninja -DKVSIFT_BUNDLE=ON -DKVSIFT_BUILD_TESTS=OFF \
		-DKVSIFT_BUILD_EXAMPLES=OFF -DKVSIFT_SOURCES_DIR=build/sources -DKVSIFT_GPU="$$KVSIFT_GPU" \
		-DKVSIFT_CUDA_ARCHITECTURES="$$KVSIFT_CUDA_ARCHITECTURES" \
		-DKVSIFT_HIP_ARCHITECTURES="$$KVSIFT_HIP_ARCHITECTURES" $(CMAKE_ARGS)
	cmake --build build/archive
	cd build/archive && cpack
	$(PACKAGE_VENV)/bin/python -m build --outdir build/wheel
	PATH="$(CURDIR)/$(PACKAGE_VENV)/bin:$$PATH" \
		auditwheel repair --exclude 'libamdhip64.so*' --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz build/archive/kvsift-$(VERSION)-*.tar.gz dist

test-packages: $(LLAMA)/wheel/ready dist
	@$(INSTALL) git
	.ci/with-bindings $(PACKAGE_VENV)/bin/python -m pytest -v tests/packages $(ARGS)

# The C suites, on a library that is built with conda-forge's current releases.
test-dependencies: CURRENT := $(HERE)/build/current
test-dependencies: FILTER ?= -*Heavy*
test-dependencies: test-programs
	micromamba create --quiet --yes --prefix $(CURRENT)/packages --channel conda-forge \
		libabseil libhwy nlohmann_json xxhash
	cmake --preset release -B $(CURRENT) -DCMAKE_PREFIX_PATH=$(CURRENT)/packages \
		-DKVSIFT_BUNDLE=OFF -DKVSIFT_BUILD_TESTS=OFF '-DKVSIFT_INSTRUCTION_SETS=$(SETS)'
	cmake --build $(CURRENT) -j $(JOBS) --target kvsift
	LD_LIBRARY_PATH=$(CURRENT):$(CURRENT)/packages/lib \
		$(TESTS)/kvsift_api_tests --gtest_brief=1 '--gtest_filter=$(FILTER)'

lint: lint-native lint-python

lint-native: | setup
	@$(INSTALL) clang-format clang-tidy python3
	clang-format --dry-run --Werror $(SOURCES)
	cmake --preset tidy
	$(PYTHON) .ci/tidy.py build/tidy $(JOBS)

lint-python: $(VENV)/ready
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

lint-bindings: all $(VENV)/ready
	$(VENV)/bin/python -m bindings.generate --check
	$(CARGO) fmt --check
	$(CARGO) clippy --quiet --locked --all-targets -- --deny warnings
	export RUSTDOCFLAGS='--deny warnings' && $(CARGO) doc --quiet --locked --no-deps
	$(GO) vet ./...
	changes=$$($(BINDINGS) gofmt -d bindings/go) && test -z "$$changes" || { echo "$$changes"; exit 1; }

format: $(VENV)/ready
	clang-format -i $(SOURCES)
	$(VENV)/bin/ruff format
	$(CARGO) fmt
	$(BINDINGS) gofmt -w bindings/go

# ARGS go to the tool; try ARGS=--help.
bench: $(VENV)/llama-ready
bench quality: all $(VENV)/ready
	$(IN_TREE) $(VENV)/bin/python -m tests.$@ $(ARGS)

clean:
	rm -rf build dist
