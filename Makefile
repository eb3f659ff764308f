# A thin front for Meson. Each configuration has its own directory under build/.
PREFIX ?= /usr/local
PYTHON = $(CURDIR)/build/venv/bin/python
PYTEST = "$(PYTHON)" -m pytest -q -n 4 --dist loadgroup
# Running all tests on both builds takes too long for every change. Empty this to do so.
RELEASE_TESTS ?= -k "(once or test_copy.py or test_units.py or test_server_process.py) and not thorough"

setup_release = -Dwerror=$(if $(WERROR),true,false)
setup_sanitize = $(setup_release) -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1
setup_threads = $(setup_release) -Db_sanitize=thread -Doptimization=1 -Ddsi=disabled -Dkernel=disabled
# zsh and dash leave the ~ of PREFIX=~/.local as it is.
setup_install = -Dtests=false --prefix "$$(realpath -m "$(patsubst ~/%,$$HOME/%,$(PREFIX))")"

.PHONY: all deps demo test test-packages fuzz bench lint install deb rpm clean

all: deps-build build-release

deps: deps-build deps-test deps-bench deps-lint

deps-%:
	@packaging/install-deps.sh $*

deps-test deps-bench deps-lint: build/venv/installed

build/venv/installed: pyproject.toml .python-version
	python3 -m venv --clear build/venv
	"$(PYTHON)" -m pip install --quiet --group dev
	@touch $@

build-%:
	@meson $(if $(wildcard build/$*/build.ninja),configure,setup) build/$* $(setup_$*) >/dev/null
	@ninja -C build/$* $(TARGETS)

demo: all
	@packaging/demo.sh build/release

test: deps-test all build-sanitize
	BRAID_BUILD=build/release $(PYTEST) -m 'not alone and not packages' $(RELEASE_TESTS) $(TESTS)
	$(if $(TESTS),,BRAID_BUILD=build/release $(PYTEST) -n 0 -m alone)
	BRAID_BUILD=build/sanitize $(PYTEST) -m 'not once and not thorough and not packages' $(TESTS)

test-packages: deps-test deps-packages all
	BRAID_BUILD=build/release $(PYTEST) -m packages $(TESTS)

fuzz: deps-test
	tests/fuzz/run.sh $(FUZZ)

bench: deps-bench all
	cd tests && "$(PYTHON)" -m bench $(BENCH)

lint: deps-lint all
	packaging/lint.sh build/release

# Nothing outside PREFIX changes, so missing packages are only named.
install:
	@packaging/install-deps.sh --check build
	@$(MAKE) --no-print-directory build-install
	meson install -C build/install --no-rebuild

deb rpm: %: deps-build deps-%
	packaging/build-$@.sh build/packages

clean:
	rm -rf build

.NOTPARALLEL:
