# A module that only the TAP tests load.
MODULES = bloomx_test
PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)
