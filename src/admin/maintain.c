/*
 * maintain.c
 *	  bloom_rebuild, bloom_repair and bloom_untrack.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "admin/admin.h"
#include "calls/calls.h"
#include "upkeep/upkeep.h"

/* The tracker on the filter's source, which it locks and the user must own; or NULL. */
BloomxTracker *
bloomx_owned_tracker(Oid filter, LOCKMODE lock)
{
	Oid source = bloomx_source_of(filter);

	if (!OidIsValid(source))
		return NULL;
	bloomx_check_owner(source);
	LockRelationOid(source, lock);

	BloomxTracker *tracker = bloomx_tracker_for(source, filter);

	if (tracker && tracker->key && !bloomx_is_owners_tracker(tracker))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("filter table \"%s\" does not belong to the owner of \"%s\"",
					   get_rel_name(filter), get_rel_name(source)),
				errhint(
					"If that owner has set the tracking up, give it the filter table. Otherwise drop the filter table."));
	return tracker;
}

void
bloomx_require_key(const BloomxTracker *tracker)
{
	if (tracker->key == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(tracker->has_rival
						   ? "more than one trigger names the key of \"%s\""
						   : "the trigger that names the key of \"%s\" has been dropped",
					   get_rel_name(tracker->filter)),
				errhint(tracker->has_rival
							? "Drop the trigger that bloomx did not create."
							: "Call bloom_track() with the filter's name."));
}

/* The mode that an argument keep_deleted asks for.  It may be null, or not be there. */
BloomxMode
bloomx_mode_argument(FunctionCallInfo fcinfo, int argno, double p, BloomxMode otherwise)
{
	if (argno >= PG_NARGS() || PG_ARGISNULL(argno))
		return p > 0 ? BLOOMX_KEEPS_DELETED : otherwise;
	if (p > 0 && !PG_GETARG_BOOL(argno))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("keep_deleted cannot be false when p is %s", bloomx_format_p(p)),
				errdetail("Bloom bits cannot lose a key."), errhint("Use p = 0."));
	return PG_GETARG_BOOL(argno) ? BLOOMX_KEEPS_DELETED : BLOOMX_COUNTS_ROWS;
}

/*
 * Restores the triggers and then reads the source, so that one call ends every refusal.
 * New triggers, as for another mode, first wait out the source's writers.
 */
void
bloomx_make_current(BloomxTracker *tracker, BloomxMode mode, BloomxFilling kind)
{
	if (mode != BLOOMX_COUNTS_ROWS && bloomx_is_unique(tracker->filter))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("unique filter table \"%s\" cannot keep deleted keys",
					   get_rel_name(tracker->filter)),
				errhint("Drop it, and call bloom_track() with keep_deleted."));
	bloomx_check_trackable(tracker->table);
	bloomx_require_key(tracker);
	bloomx_check_not_writing(tracker->table);
	if (mode != tracker->mode || !bloomx_is_installed(tracker))
	{
		tracker->mode = mode;
		bloomx_uninstall(tracker);
		tracker = bloomx_install(tracker);
	}

	/* A partition that was being detached when the triggers were made has none. */
	foreach_oid (leaving, bloomx_leaving_tables_of(tracker->table))
		if (bloomx_tracker_for(leaving, tracker->filter) == NULL)
			bloomx_check_no_pending_detach(tracker->table);
	bloomx_enable_tracker(tracker->table, tracker->filter, BLOOMX_ENABLE_ALL);
	bloomx_install_guard(tracker->filter);
	bloomx_install_truncate_triggers(tracker->table, tracker->filter);
	bloomx_read_source(tracker, kind);
}

static Oid
owned_filter(FunctionCallInfo fcinfo, const char *command)
{
	PreventCommandIfReadOnly(command);
	bloomx_require_argument(fcinfo, 0, "filter");
	bloomx_check_owner(PG_GETARG_OID(0));
	return PG_GETARG_OID(0);
}

static __attribute__((noreturn)) void
report_untracked(Oid filter)
{
	/* It may have been dropped while we waited for its source. */
	bloomx_check_owner(filter);
	bloomx_require_current(filter);
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("\"%s\" does not track a table", get_rel_name(filter)),
			errhint(
				"Name a filter table made by bloom_track(); the view bloom_tables lists them."));
}

/* A filter that stands alone is rewritten, which leaves no trace of a forgotten key. */
PG_FUNCTION_INFO_V1(bloomx_sql_rebuild);
Datum
bloomx_sql_rebuild(PG_FUNCTION_ARGS)
{
	Oid filter = owned_filter(fcinfo, "bloom_rebuild()");
	BloomxTracker *tracker = bloomx_owned_tracker(filter, AccessShareLock);

	if (tracker)
		bloomx_make_current(tracker,
							bloomx_mode_argument(fcinfo, 1, tracker->p, tracker->mode),
							BLOOMX_REBUILD);
	else if (bloomx_read_mode(filter) != BLOOMX_STANDS_ALONE ||
			 (PG_NARGS() > 1 && !PG_ARGISNULL(1)))
		report_untracked(filter);
	else
	{
		bloomx_progress_begin("build", filter);
		bloomx_compact(filter, NULL);
		bloomx_progress_end();
		bloomx_install_guard(filter);
	}
	PG_RETURN_VOID();
}

/* A tracker that no call could repair does not keep the others from being repaired. */
static void
repair_all_stale(void)
{
	foreach_ptr (const BloomxTracker, found, bloomx_all_trackers())
	{
		if (isOtherTempNamespace(get_rel_namespace(found->table)) ||
			!object_ownercheck(RelationRelationId, found->table, GetUserId()) ||
			!object_ownercheck(RelationRelationId, found->filter, GetUserId()) ||
			!bloomx_is_owners_tracker(found))
			continue;

		BloomxTracker *tracker = bloomx_owned_tracker(found->filter, AccessShareLock);

		if (tracker == NULL || bloomx_why_stale(bloomx_describe(tracker->filter)) == NULL)
			continue;
		if (tracker->key)
			bloomx_make_current(tracker, tracker->mode, BLOOMX_REPAIR);
		else
			ereport(WARNING,
					errmsg("filter table \"%s\" stays stale, since its triggers do not name one key",
						   get_rel_name(tracker->filter)));
	}
}

PG_FUNCTION_INFO_V1(bloomx_sql_repair);
Datum
bloomx_sql_repair(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("bloom_repair()");
	if (PG_ARGISNULL(0))
	{
		repair_all_stale();
		PG_RETURN_VOID();
	}

	Oid filter = owned_filter(fcinfo, "bloom_repair()");
	BloomxTracker *tracker = bloomx_owned_tracker(filter, AccessShareLock);

	if (tracker == NULL)
		report_untracked(filter);
	bloomx_make_current(tracker, tracker->mode, BLOOMX_REPAIR);
	PG_RETURN_VOID();
}

/*
 * Without stamps every count is live, so those of partitions that have left must go.  If
 * the whole source has left, the filter keeps the keys of the tables that it last knew.
 */
static void
drop_stamps(Oid filter, Oid source)
{
	List *stamps = bloomx_latest_stamps(filter, InvalidOid);
	List *tables = OidIsValid(source) ? bloomx_tables_of(source) : NIL;
	BloomxTable table;

	foreach_ptr (BloomxStamp, stamp, OidIsValid(source) ? NIL : stamps)
		tables = lappend_oid(tables, stamp->table);
	if (bloomx_read_mode(filter) == BLOOMX_COUNTS_ROWS &&
		!(OidIsValid(source) && get_rel_relkind(source) == RELKIND_RELATION))
		bloomx_compact(filter, bloomx_numbers_of(stamps, tables).set);
	bloomx_lock(filter, BLOOMX_LOCK_REPAIR, ExclusiveLock);
	bloomx_table_open(&table, filter, RowExclusiveLock, NULL);
	bloomx_delete_stamps(&table, InvalidOid);
	bloomx_delete_markers(&table);
	bloomx_table_close(&table);
}

/* Once the filter stands alone, nothing tells that it was stale for our snapshot. */
static void
check_stamps_are_seen(Oid filter)
{
	BloomxTable table;
	BloomxHead seen;

	bloomx_table_open(&table, filter, AccessShareLock, GetTransactionSnapshot());
	bloomx_read_head(&seen, &table, BLOOMX_NO_LOG);
	bloomx_table_close(&table);
	if (seen.stamps_version != bloomx_latest_head(filter).stamps_version)
		bloomx_report_concurrent_change(filter);
}

PG_FUNCTION_INFO_V1(bloomx_sql_untrack);
Datum
bloomx_sql_untrack(PG_FUNCTION_ARGS)
{
	Oid filter = owned_filter(fcinfo, "bloom_untrack()");
	BloomxTracker *tracker = bloomx_owned_tracker(filter, AccessExclusiveLock);

	if (tracker == NULL && bloomx_read_mode(filter) == BLOOMX_STANDS_ALONE)
		report_untracked(filter);

	if (tracker)
		bloomx_check_not_writing(tracker->table);
	if (IsolationUsesXactSnapshot())
		check_stamps_are_seen(filter);
	bloomx_store_unique(filter, false);

	/* Standing alone, a stale filter would answer again, and be wrong. */
	if (tracker && bloomx_why_stale(bloomx_describe(filter)))
		bloomx_make_current(tracker, tracker->mode, BLOOMX_REPAIR);

	/* Other extensions copy a table's triggers to tables of their own. */
	for (Oid source; OidIsValid(source = bloomx_source_of(filter));)
		bloomx_uninstall(bloomx_tracker_for(source, filter));
	drop_stamps(filter, tracker ? tracker->table : InvalidOid);
	bloomx_store_mode(filter, BLOOMX_STANDS_ALONE);
	bloomx_install_guard(filter);
	PG_RETURN_VOID();
}
