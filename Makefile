# make               build the extension and the pgpsi command
# make install       install both; honours PG_CONFIG, DESTDIR and PREFIX
# make package       build a .deb of both, and a wheel, in target/dist
# make test          run the tests, on throw-away clusters; docs/testing.md has more of them
# make lint          check formatting and run the linters
# make demo          index a word list, and join it from a second cluster
# make load          many partners at once, memory over 1,000 queries, and the time to cancel
# make soak          check answers while writers race and the server is killed; see docs/testing.md
# make fuzz          fuzz every decoder and protocol; FUZZ=PATTERN picks some
# make bench         measure against the targets; BENCH='--help' lists the options
#
# PORTABLE=1 builds for any processor, with slower curve arithmetic.
# It is the default on a processor that could not run the tuned build.

PG_CONFIG ?= pg_config
PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
PORTABLE ?= $(shell grep -qsw avx2 /proc/cpuinfo || echo 1)

# Without a PostgreSQL, the build installs 15.
PG_MAJOR := $(or $(shell $(PG_CONFIG) --version 2>/dev/null | sed -E 's/[^0-9]*([0-9]+).*/\1/'),15)
ifneq ($(filter-out 15 16 17 18,$(PG_MAJOR)),)
$(error $(PG_CONFIG) is of PostgreSQL $(PG_MAJOR); set PG_CONFIG to that of 15, 16, 17 or 18)
endif
# The extension's default feature is pg15.
ifneq ($(filter-out 15,$(PG_MAJOR)),)
PG_FEATURES = --no-default-features --features pg_psi/pg$(PG_MAJOR)
endif

# conda-forge's PostgreSQL 18 includes a header that glibc no longer has. It goes in a copy of
# the server's, since a wider search path would have Cargo compile all the C again.
HEADERS := $(shell $(PG_CONFIG) --includedir-server 2>/dev/null)
ifneq ($(shell grep -s 'define HAVE_XLOCALE_H' '$(HEADERS)/pg_config.h'),)
export PGRX_INCLUDEDIR_SERVER = $(abspath $(CARGO_TARGET_DIR))/headers$(HEADERS)
MENDED_HEADERS = $(PGRX_INCLUDEDIR_SERVER)/xlocale.h
else
unexport PGRX_INCLUDEDIR_SERVER
endif

export PG_CONFIG CARGO_TARGET_DIR
export PGRX_PG_CONFIG_PATH = $(PG_CONFIG)

# RUSTFLAGS, if set at all, takes the place of the flags in .cargo/config.toml.
ifeq ($(PORTABLE),1)
export RUSTFLAGS ?=
else ifdef RUSTFLAGS
export RUSTFLAGS += -C target-cpu=x86-64-v3 -C target-feature=+pclmulqdq,+aes
endif

COMMAND = $(CARGO_TARGET_DIR)/release/pgpsi
PSI_LIBRARY ?= $(CARGO_TARGET_DIR)/release/libpg_psi.so
BUILT = $(CARGO_TARGET_DIR)/built-for-$(PG_MAJOR)
PORTABLE_DIR = $(CARGO_TARGET_DIR)/portable
SAME_SEAL = SEAL_DIR='$(or $(SEAL_DIR),$(abspath $(CARGO_TARGET_DIR))/seal)'
DIST = $(CARGO_TARGET_DIR)/dist
PSI_RELEASES ?= $(CARGO_TARGET_DIR)/releases/$(PG_MAJOR)
VENV = $(CARGO_TARGET_DIR)/venv
PKGLIBDIR = $(shell $(PG_CONFIG) --pkglibdir)
EXTENSIONDIR = $(shell $(PG_CONFIG) --sharedir)/extension
SOURCES = Cargo.toml Cargo.lock build.rs \
	$(shell find src driver client cli extension -name '*.rs' -o -name '*.c' -o -name '*.cpp' -o -name '*.toml')

CARGO_FLAGS = --release --locked --workspace $(PG_FEATURES)
LINT_FLAGS = $(CARGO_FLAGS) --features pgpsi-python/bindings
WITH_COMMAND = PSI_COMMAND='$(abspath $(COMMAND))'
IN_CLUSTER = $(WITH_COMMAND) scripts/cluster.sh
BUILDS = PSI_PORTABLE_COMMAND='$(abspath $(PORTABLE_DIR))/release/pgpsi' PSI_DIST='$(abspath $(DIST))'

.PHONY: all install install-extension portable-command lint demo bench clean
.PHONY: test test-rust test-regress test-live test-spark test-releases
.PHONY: install-command package deb wheel python-package licences
.PHONY: test-packages test-git-installs test-upgrade test-old-minor
.NOTPARALLEL:

all: $(MENDED_HEADERS)
	@scripts/install-tools.sh build
	@rm -f $(CARGO_TARGET_DIR)/built-for-*
	$(CARGO) build $(CARGO_FLAGS)
	@echo '$(PORTABLE)' > $(BUILT)

%/xlocale.h: $(HEADERS)/pg_config.h
	rm -rf '$*' && mkdir -p '$*' && cp -RLT '$(HEADERS)' '$*'
	echo '#include <locale.h>' > '$@'

# Builds only what is out of date, so that `sudo make install` needs no cargo.
$(BUILT): $(SOURCES)
	$(MAKE) all

# And what was built for other processors than PORTABLE says, if it is given.
REBUILD = $(and $(filter-out file,$(origin PORTABLE)),$(filter-out x$(file <$(BUILT)),x$(PORTABLE)))

install: $(if $(REBUILD),all,$(BUILT))
	$(MAKE) --no-print-directory install-extension install-command

install-command:
	install -D -m 755 $(COMMAND) '$(DESTDIR)$(PREFIX)/bin/pgpsi'

install-extension:
	install -D -m 755 $(PSI_LIBRARY) '$(DESTDIR)$(PKGLIBDIR)/pg_psi.so'
	install -D -m 644 -t '$(DESTDIR)$(EXTENSIONDIR)' extension/pg_psi.control sql/*.sql

package: deb wheel

deb: all
	@scripts/install-tools.sh deb
	rm -f $(DIST)/postgresql-$(PG_MAJOR)-*.deb
	scripts/package-deb.sh $(DIST)

wheel: $(VENV)/python.installed
	@scripts/install-tools.sh build
	rm -f $(DIST)/*.whl
	$(VENV)/bin/python scripts/licences.py notices pgpsi-python > python/NOTICE
	$(VENV)/bin/maturin build --release --manifest-path python/Cargo.toml --out $(DIST) \
		--target-dir $(CARGO_TARGET_DIR)

# The tests import the wheel, as a user would.
python-package: wheel $(VENV)/tests.installed
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --force-reinstall $(DIST)/*.whl

licences:
	python3 scripts/licences.py write

test: test-rust test-regress test-live test-spark test-releases

test-rust: $(MENDED_HEADERS)
	@scripts/install-tools.sh build
	$(CARGO) test $(CARGO_FLAGS)

test-regress: all
	@scripts/install-tools.sh run
	$(IN_CLUSTER) regress/run.sh

test-live: all portable-command python-package
	@scripts/install-tools.sh run servers repack
	$(CARGO) test $(CARGO_FLAGS) --test live --no-run
	$(IN_CLUSTER) $(CARGO) test $(CARGO_FLAGS) --test live -- --ignored
	$(IN_CLUSTER) sh -c 'createdb crm && psql -Xq -v ON_ERROR_STOP=1 -f tests/live/manual.sql crm && \
		XDG_CACHE_HOME=$$PGHOST $(CARGO) test $(CARGO_FLAGS) --doc'
	$(BUILDS) $(WITH_COMMAND) scripts/pytest-in-groups.sh $(VENV)/bin/pytest

test-spark: all python-package
	@scripts/install-tools.sh run spark
	$(IN_CLUSTER) $(VENV)/bin/pytest tests/live/spark

# A cluster that an earlier release wrote. PSI_RELEASES may name a folder of ready-made binaries.
test-releases: all $(VENV)/tests.installed
	@scripts/install-tools.sh run
	scripts/build-release.sh 0.1.0 '$(PSI_RELEASES)/v0.1.0'
	PSI_RELEASES='$(abspath $(PSI_RELEASES))' \
		$(IN_CLUSTER) $(VENV)/bin/pytest tests/live/installs/test_releases.py \
		tests/live/installs/test_changed_rules.py

test-packages: package portable-command $(VENV)/tests.installed
	@scripts/install-tools.sh run emulate
	$(BUILDS) $(IN_CLUSTER) $(VENV)/bin/pytest tests/live/installs/test_packages.py

# Builds the last commit twice more, mostly from nothing.
test-git-installs: all $(VENV)/tests.installed
	@scripts/install-tools.sh run
	$(IN_CLUSTER) $(VENV)/bin/pytest tests/live/installs/test_from_git.py

# The tests that need a server, on conda-forge's build of that version.
test-pg%:
	config=$$(scripts/conda-postgresql.sh $*) && $(MAKE) test-regress test-live PG_CONFIG="$$config"

# The last PostgreSQL 15 whose MERGE fires the wrong triggers. It loads a build for any other 15.
test-old-minor: $(VENV)/tests.installed
	config=$$(scripts/conda-postgresql.sh 15.5) && \
		$(MAKE) all $(if $(filter-out 15,$(PG_MAJOR)),PG_CONFIG="$$config") && \
		MAKEFLAGS= PG_CONFIG="$$config" \
		$(IN_CLUSTER) $(VENV)/bin/pytest tests/live/installs/test_old_minor.py

test-upgrade: $(VENV)/tests.installed
	scripts/test-upgrade.sh 15 18

.PHONY: load
load: all $(VENV)/tests.installed
	@scripts/install-tools.sh run
	PSI_FULL_LOAD=1 $(IN_CLUSTER) $(VENV)/bin/pytest --capture=no tests/live/test_load.py

# For the test that the two builds agree. SEAL is the same in both.
portable-command: all
	RUSTFLAGS= $(SAME_SEAL) $(CARGO) build --release --locked --package pgpsi-cli --target-dir $(PORTABLE_DIR)

lint: $(MENDED_HEADERS) $(VENV)/tests.installed
	@scripts/install-tools.sh build lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(LINT_FLAGS) --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc $(LINT_FLAGS) --no-deps --lib
	$(VENV)/bin/python scripts/imports.py
	scripts/same-features.sh
	clang-format --dry-run --Werror $(filter %.c %.cpp,$(SOURCES)) tests/live/*.c
	shellcheck .ci/run scripts/*.sh regress/*.sh fuzz/*.sh
	rustfmt --edition 2024 --check fuzz/*.rs
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(VENV)/bin/python scripts/licences.py check

demo: all
	@scripts/install-tools.sh run
	@$(IN_CLUSTER) scripts/demo.sh

# SecretFlow needs an old NumPy, so it has an environment of its own, and Python 3.10 or 3.11.
SECRETFLOW_PYTHON := $(if $(filter bench,$(MAKECMDGOALS)),$(shell \
	for name in python3.11 python3.10; do $$name -c '' 2>/dev/null && echo $$name && break; done))
SECRETFLOW_VENV := $(if $(SECRETFLOW_PYTHON),$(abspath $(CARGO_TARGET_DIR))/secretflow)

bench: all python-package $(VENV)/bench.installed $(SECRETFLOW_VENV:%=%/installed)
	@scripts/install-tools.sh run spark
	@SECRETFLOW_VENV='$(SECRETFLOW_VENV)' $(IN_CLUSTER) $(VENV)/bin/python -m bench $(BENCH)

%/secretflow/installed: bench/secretflow/requirements.txt
	$(SECRETFLOW_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

.PHONY: soak fuzz
soak: all $(VENV)/tests.installed
	@scripts/install-tools.sh run
	SOAK_ANSWERS=$${SOAK_ANSWERS:-10000} SOAK_CRASHES=$${SOAK_CRASHES:-50} \
		$(IN_CLUSTER) $(VENV)/bin/pytest --capture=no tests/live/test_soak.py

fuzz:
	@scripts/install-tools.sh build
	fuzz/run.sh '$(FUZZ)'

$(VENV)/%.installed: %/requirements.txt
	@scripts/install-tools.sh python
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

clean:
	$(CARGO) clean
