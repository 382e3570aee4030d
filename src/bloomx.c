/*
 * bloomx.c
 *	  Loading the module, and passing on the server's invalidations and transaction events.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "core/layer.h"
#include "ddl/ddl.h"
#include "plan/calls.h"
#include "prune/prune.h"
#include "upkeep/upkeep.h"

BLOOMX_MODULE_MAGIC;

static BloomxSharedPart *const shared_parts[] = {&bloomx_pool_part,
												 &bloomx_changes_part,
												 &bloomx_append_part,
												 &bloomx_claim_table_part,
												 &bloomx_stats_part,
												 &bloomx_progress_part,
												 NULL};

/* The server has ten places for such callbacks, for itself and all its extensions. */
static void
at_relation_change(Datum arg, Oid relid)
{
	bloomx_invalidations++;
	bloomx_invalidate_handles(relid, false);
}

/* A function or an enum may be part of a key. */
static void
at_catalog_change(Datum arg, BloomxCacheId cache, uint32 hash)
{
	bloomx_invalidations++;
	bloomx_invalidate_handles(InvalidOid, true);
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		bloomx_check_nothing_suspended();
		bloomx_before_commit(event == XACT_EVENT_PRE_COMMIT ? BLOOMX_COMMITTING
															: BLOOMX_PREPARING);
	}
	else if (event != XACT_EVENT_PARALLEL_PRE_COMMIT)
	{
		bloomx_end_statement();
		bloomx_end_append();
		bloomx_handles_end_transaction();
		bloomx_progress_roll_back(TopSubTransactionId);
		bloomx_retype_roll_back(TopSubTransactionId);
	}
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
						void *arg)
{
	if (event == SUBXACT_EVENT_COMMIT_SUB)
		bloomx_handles_end_subtransaction(id, parent, true);
	else if (event == SUBXACT_EVENT_ABORT_SUB)
	{
		bloomx_end_statement();
		bloomx_end_append();
		bloomx_handles_end_subtransaction(id, parent, false);
		bloomx_progress_roll_back(id);
		bloomx_retype_roll_back(id);
	}
}

/* NOLINTNEXTLINE: the server fixes this name */
extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	bloomx_is_preloaded = !IsNormalProcessingMode();
	bloomx_choose_kernels();
	bloomx_shared_memory_init(shared_parts);
	bloomx_cache_init();
	bloomx_spool_init();
	bloomx_load_init();
	bloomx_plan_init();
	bloomx_prune_init();
	bloomx_commit_init();
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
	CacheRegisterSyscacheCallback(PROCOID, at_catalog_change, (Datum) 0);
	CacheRegisterSyscacheCallback(ENUMOID, at_catalog_change, (Datum) 0);
	CacheRegisterRelcacheCallback(at_relation_change, (Datum) 0);
	MarkGUCPrefixReserved("bloomx");
}
