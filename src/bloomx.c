/*
 * bloomx.c
 *	  Loading the module.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/guc.h"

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
	bloomx_state_init();
	bloomx_retype_init();
	MarkGUCPrefixReserved("bloomx");
}
