# An ordinary PGXS build, plus the commands in SELF_CONTAINED.  Those install
# what they need and work in a temporary directory, so they must not need PGXS.

SOURCE_DIR := $(patsubst %/,%,$(dir $(firstword $(MAKEFILE_LIST))))
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(SOURCE_DIR)/bloomx.control)
find_files = $(sort $(patsubst $(SOURCE_DIR)/%,%,$(wildcard $(addprefix $(SOURCE_DIR)/,$(1)))))

SELF_CONTAINED = demo test bench lint dist deb

ifeq ($(filter $(SELF_CONTAINED),$(MAKECMDGOALS)),)

EXTENSION = bloomx
MODULE_big = bloomx
OBJS = $(patsubst %.c,%.o,$(call find_files,src/*.c src/*/*.c))
DATA = $(call find_files,sql/bloomx--*.sql)

# Fused multiply-add would round differently, and so size filters differently.
PG_CPPFLAGS = -I$(SOURCE_DIR)/src -DBLOOMX_VERSION='"$(EXTVERSION)"' -ffp-contract=off
PG_CFLAGS = -Wno-declaration-after-statement
SHLIB_LINK = -lm

# A row takes many short calls between our own functions.  Before PostgreSQL 16 all of
# those are exported, and would otherwise be called through the dynamic linker's table.
PG_CFLAGS += -fno-semantic-interposition -fno-plt
SHLIB_LINK += -Wl,-Bsymbolic

# Every function keeps state in its module, so JIT could inline none of them.
override with_llvm = no

REGRESS = setup $(filter-out setup bloomx--%,$(basename $(notdir $(call find_files,sql/*.sql))))
REGRESS_OPTS = --encoding=UTF8 --no-locale
SPECS = $(basename $(notdir $(call find_files,test/isolation/specs/*.spec)))
ISOLATION = $(filter-out preload%,$(SPECS)) $(filter preload%,$(SPECS))
ISOLATION_OPTS = --inputdir=$(SOURCE_DIR)/test/isolation --load-extension=bloomx

ifneq ($(SOURCE_DIR),.)
VPATH = $(SOURCE_DIR)
endif

PG_CONFIG ?= pg_config

# The core's assert() follows the server's Assert().
PG_CPPFLAGS += $(if $(findstring --enable-cassert,$(shell $(PG_CONFIG) --configure)),,-DNDEBUG)

PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's development files were not found; see "Install" in README.md)
endif
include $(PGXS)

# A server built by GCC 14 asks for this warning, which older compilers refuse.
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))

$(OBJS): $(wildcard $(SOURCE_DIR)/src/*.h $(SOURCE_DIR)/src/*/*.h) | object-directories

.PHONY: object-directories
object-directories:
	@$(MKDIR_P) $(sort $(dir $(OBJS)))

else

.PHONY: $(SELF_CONTAINED)

# The shell does not expand ~ in KEYS=~/file.
demo: export KEY_FILE = $(if $(filter ~/%,$(firstword $(value KEYS))),$(HOME)$(subst ^~,,^$(value KEYS)),$(value KEYS))
demo:
	@bash $(SOURCE_DIR)/test/demo/run.sh "$$KEY_FILE"

test:
	@bash $(SOURCE_DIR)/test/run.sh $(SUITES)

bench:
	@bash $(SOURCE_DIR)/test/bench/run.sh $(PARTS)

lint:
	@bash $(SOURCE_DIR)/test/lint.sh

dist:
	@bash $(SOURCE_DIR)/packaging/package.sh zip

deb:
	@bash $(SOURCE_DIR)/packaging/package.sh deb

endif
