/*
 * trackable.c
 *	  Refusing tables whose rows can come or go without a trigger firing.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "table/rows.h"
#include "track/trackable.h"

#define LOAD_HINT "Fill a filter table from it with bloom_load()."

/* The server keeps ON COMMIT to itself, so the event trigger notes it here. */
static List *emptied_on_commit;

void
bloomx_note_emptied_on_commit(Oid table)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	emptied_on_commit = lappend_oid(emptied_on_commit, table);
	MemoryContextSwitchTo(caller);
}

/* Row triggers are not inherited, so rows of such a table would be missed. */
void
bloomx_check_no_heirs(Oid source)
{
	if (get_rel_relkind(source) == RELKIND_RELATION &&
		find_inheritance_children(source, NoLock) != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"%s\" cannot be both tracked and inherited from",
					   get_rel_name(source)),
				errdetail("The filter would miss the rows of the inheriting table."),
				errhint("Use declarative partitioning."));
}

static bool
column_is(TupleTableSlot *row, Oid table, const char *column, const char *name)
{
	bool is_null;
	Datum value = slot_getattr(row, get_attnum(table, column), &is_null);

	return !is_null && namestrcmp(DatumGetName(value), name) == 0;
}

/* An empty hypertable has no heirs yet, and only TimescaleDB's catalog tells of it. */
bool
bloomx_is_hypertable(Oid source)
{
	if (!OidIsValid(get_extension_oid("timescaledb", true)))
		return false;

	Oid catalog_id =
		get_relname_relid("hypertable", get_namespace_oid("_timescaledb_catalog", false));
	Relation catalog = table_open(catalog_id, AccessShareLock);
	Snapshot latest = bloomx_latest_snapshot(catalog_id, CurrentResourceOwner);
	TableScanDesc scan = bloomx_table_beginscan(catalog, latest);
	TupleTableSlot *row = table_slot_create(catalog, NULL);
	bool found = false;

	while (!found && table_scan_getnextslot(scan, ForwardScanDirection, row))
		found = column_is(row, catalog_id, "table_name", get_rel_name(source)) &&
				column_is(row, catalog_id, "schema_name",
						  get_namespace_name(get_rel_namespace(source)));
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(latest);
	table_close(catalog, AccessShareLock);
	return found;
}

/* The table must be locked. */
void
bloomx_check_trackable(Oid source)
{
	char kind = get_rel_relkind(source);

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot track \"%s\"", get_rel_name(source)),
				errdetail_relkind_not_supported(kind), errhint(LOAD_HINT));

	/* A chunk has its hypertable as its only parent. */
	Oid whole = has_superclass(source) ? get_partition_parent(source, true) : source;

	if (bloomx_is_hypertable(whole))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot track hypertable \"%s\" or its chunks",
					   get_rel_name(whole)),
				errdetail("TimescaleDB keeps its rows where the filter would miss them."),
				errhint(LOAD_HINT));
	bloomx_check_not_distributed(source);
	bloomx_check_no_heirs(source);
}

/* Would a crash take away rows that the filter goes on counting? */
bool
bloomx_outlasts_table(const BloomxTracker *tracker)
{
	HeapTuple table = SearchSysCache1(RELOID, ObjectIdGetDatum(tracker->table));

	if (table == NULL)
		return false;

	bool is_unlogged =
		((Form_pg_class) GETSTRUCT(table))->relkind == RELKIND_RELATION &&
		((Form_pg_class) GETSTRUCT(table))->relpersistence == RELPERSISTENCE_UNLOGGED;

	ReleaseSysCache(table);
	return is_unlogged && tracker->mode == BLOOMX_COUNTS_ROWS &&
		   get_rel_persistence(tracker->filter) == RELPERSISTENCE_PERMANENT;
}

/* Refuses a source or a partition that can be emptied without a trigger firing. */
void
bloomx_check_persistence(const BloomxTracker *tracker)
{
	if (list_member_oid(emptied_on_commit, tracker->table))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot track \"%s\"", get_rel_name(tracker->table)),
				errdetail(
					"ON COMMIT DELETE ROWS would empty the table but not its filter."),
				errhint("Create it without that clause, and use TRUNCATE."));
	if (bloomx_outlasts_table(tracker))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("filter table \"%s\" cannot count the rows of unlogged table \"%s\"",
					   get_rel_name(tracker->filter), get_rel_name(tracker->table)),
				errdetail(
					"A crash would empty the table and leave its keys in the filter."),
				errhint(
					"Make the filter table unlogged too, or rebuild it with keep_deleted."));
}
