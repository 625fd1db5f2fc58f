# make               build the extension and the pgpsi command
# make install       install both; honours PG_CONFIG, DESTDIR and PREFIX
# make test          run every test, on throw-away clusters
# make lint          check formatting and run the linters
# make demo          index a word list, and join it from a second cluster
# make load          many partners at once, memory over 1,000 queries, and the time to cancel
# make bench         measure against the targets; BENCH='--help' lists the options
#
# PORTABLE=1 builds for any processor, with curve arithmetic ten times slower.
# It is the default on a processor that could not run the tuned build.

PG_CONFIG ?= pg_config
PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
PORTABLE ?= $(shell grep -qsw avx2 /proc/cpuinfo || echo 1)

export PG_CONFIG CARGO_TARGET_DIR
export PGRX_PG_CONFIG_PATH = $(PG_CONFIG)

# RUSTFLAGS, if set at all, takes the place of the flags in .cargo/config.toml.
PORTABLE_FLAGS = -C target-cpu=generic
ifeq ($(PORTABLE),1)
export RUSTFLAGS += $(PORTABLE_FLAGS)
else ifdef RUSTFLAGS
export RUSTFLAGS += -C target-cpu=x86-64-v3 -C target-feature=+pclmulqdq,+aes
endif

COMMAND = $(CARGO_TARGET_DIR)/release/pgpsi
LIBRARY = $(CARGO_TARGET_DIR)/release/libpg_psi.so
PORTABLE_DIR = $(CARGO_TARGET_DIR)/portable
VENV = $(CARGO_TARGET_DIR)/venv
PKGLIBDIR = $(shell $(PG_CONFIG) --pkglibdir)
EXTENSIONDIR = $(shell $(PG_CONFIG) --sharedir)/extension
SOURCES = Cargo.toml Cargo.lock build.rs \
	$(shell find src extension -name '*.rs' -o -name '*.c' -o -name '*.cpp' -o -name '*.toml')

CARGO_FLAGS = --release --locked --workspace
IN_CLUSTER = PSI_COMMAND='$(abspath $(COMMAND))' scripts/cluster.sh

.PHONY: all install install-extension portable-command lint demo bench clean
.PHONY: test test-rust test-regress test-live
.NOTPARALLEL:

all:
	@scripts/install-tools.sh build
	$(CARGO) build $(CARGO_FLAGS)
	@touch $(CARGO_TARGET_DIR)/built

# Builds only what is out of date, so that `sudo make install` needs no cargo.
$(CARGO_TARGET_DIR)/built: $(SOURCES)
	$(MAKE) all

install: $(if $(filter command environment,$(origin PORTABLE)),all,$(CARGO_TARGET_DIR)/built)
	$(MAKE) --no-print-directory install-extension
	install -D -m 755 $(COMMAND) '$(DESTDIR)$(PREFIX)/bin/pgpsi'

install-extension:
	install -D -m 755 $(LIBRARY) '$(DESTDIR)$(PKGLIBDIR)/pg_psi.so'
	install -D -m 644 -t '$(DESTDIR)$(EXTENSIONDIR)' extension/pg_psi.control sql/*.sql

test: test-rust test-regress test-live

test-rust:
	@scripts/install-tools.sh build
	$(CARGO) test $(CARGO_FLAGS)

test-regress: all
	@scripts/install-tools.sh run
	$(IN_CLUSTER) regress/run.sh

test-live: all portable-command $(VENV)/tests.installed
	@scripts/install-tools.sh run servers
	$(CARGO) test $(CARGO_FLAGS) --test live --no-run
	$(IN_CLUSTER) $(CARGO) test $(CARGO_FLAGS) --test live -- --ignored
	PSI_PORTABLE_COMMAND='$(abspath $(PORTABLE_DIR))/release/pgpsi' $(IN_CLUSTER) $(VENV)/bin/pytest

.PHONY: load
load: all $(VENV)/tests.installed
	@scripts/install-tools.sh run
	PSI_FULL_LOAD=1 $(IN_CLUSTER) $(VENV)/bin/pytest --capture=no tests/live/test_load.py

# For the test that the two builds agree. SEAL is the same in both.
portable-command: all
	RUSTFLAGS='$(PORTABLE_FLAGS)' SEAL_DIR='$(or $(SEAL_DIR),$(abspath $(CARGO_TARGET_DIR))/seal)' \
		$(CARGO) build --release --locked --bin pgpsi --target-dir $(PORTABLE_DIR)

lint: $(VENV)/tests.installed
	@scripts/install-tools.sh build lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --release --locked --no-deps --lib
	clang-format --dry-run --Werror $(filter %.c %.cpp,$(SOURCES))
	shellcheck .ci/run scripts/*.sh regress/*.sh
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy

demo: all
	@scripts/install-tools.sh run
	@$(IN_CLUSTER) scripts/demo.sh

bench: all $(VENV)/bench.installed
	@scripts/install-tools.sh run
	@$(IN_CLUSTER) $(VENV)/bin/python -m bench $(BENCH)

$(VENV)/%.installed: %/requirements.txt
	@scripts/install-tools.sh python
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

clean:
	$(CARGO) clean
