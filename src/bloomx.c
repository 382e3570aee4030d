/*
 * bloomx.c
 *	  Loading the module, and passing on the server's invalidations.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "admin/retype.h"
#include "build/spool.h"
#include "compat.h"
#include "core/kernels.h"
#include "plan/hooks.h"
#include "statement.h"
#include "table/handle.h"
#include "table/load.h"
#include "table/progress.h"
#include "track/feed.h"
#include "track/state.h"
#include "value/cache.h"

BLOOMX_MODULE_MAGIC;

/* The server has ten places for such callbacks, for itself and all its extensions. */
static void
at_relation_change(Datum arg, Oid relid)
{
	bloomx_invalidate_handles(relid);
	bloomx_invalidate_feeds(relid);
	bloomx_invalidate_states(relid);
}

/* A function or an enum may be part of a key. */
static void
at_catalog_change(Datum arg, BloomxCacheId cache, uint32 hash)
{
	bloomx_invalidate_feeds(InvalidOid);
	bloomx_invalidate_states(InvalidOid);
}

/* NOLINTNEXTLINE: the server fixes this name */
extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	bloomx_choose_kernels();
	bloomx_statement_init();
	bloomx_cache_init();
	bloomx_spool_init();
	bloomx_load_init();
	bloomx_plan_init();
	bloomx_handles_init();
	bloomx_progress_init();
	bloomx_feed_init();
	bloomx_retype_init();
	CacheRegisterSyscacheCallback(PROCOID, at_catalog_change, (Datum) 0);
	CacheRegisterSyscacheCallback(ENUMOID, at_catalog_change, (Datum) 0);
	CacheRegisterRelcacheCallback(at_relation_change, (Datum) 0);
	MarkGUCPrefixReserved("bloomx");
}
