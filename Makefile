# make               build the extension and the pgpsi command
# make install       install both; honours PG_CONFIG, DESTDIR and PREFIX
# make test          run every test, on throw-away clusters
# make lint          check formatting and run the linters
# make demo          index a word list and query it as a partner
# make bench         measure against the targets; BENCH='--help' lists the options
#
# PORTABLE=1 builds for any processor, at a tenth of the speed.

PG_CONFIG ?= pg_config
PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

export PG_CONFIG CARGO_TARGET_DIR
export PGRX_PG_CONFIG_PATH = $(PG_CONFIG)

# RUSTFLAGS takes the place of the tuned flags in .cargo/config.toml.
PORTABLE_FLAGS = -C target-cpu=generic
ifeq ($(PORTABLE),1)
export RUSTFLAGS += $(PORTABLE_FLAGS)
endif

COMMAND = $(CARGO_TARGET_DIR)/release/pgpsi
LIBRARY = $(CARGO_TARGET_DIR)/release/libpg_psi.so
PKGLIBDIR = $(shell $(PG_CONFIG) --pkglibdir)
EXTENSIONDIR = $(shell $(PG_CONFIG) --sharedir)/extension

.PHONY: all install install-extension

all:
	$(CARGO) build --release --locked --workspace

install-extension:
	install -D -m 755 $(LIBRARY) '$(DESTDIR)$(PKGLIBDIR)/pg_psi.so'
	install -D -m 644 -t '$(DESTDIR)$(EXTENSIONDIR)' extension/pg_psi.control sql/*.sql
