# A module that only the TAP tests load.
MODULES = bloomx_test
PG_CFLAGS = -Wno-declaration-after-statement
PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# A server built by GCC 14 asks for this warning, which older compilers refuse.
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))
