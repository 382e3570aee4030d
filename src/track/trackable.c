/*
 * trackable.c
 *	  Refusing tables whose rows can come or go without a trigger firing.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "statement.h"
#include "track/tracker.h"

#define LOAD_HINT "Fill a filter table from it with bloom_load()."

/* The server keeps ON COMMIT to itself, so the event trigger notes the safe tables here. */
static List *keeping_rows;

void
bloomx_note_keeps_rows(Oid temporary_table)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	keeping_rows = lappend_oid(keeping_rows, temporary_table);
	MemoryContextSwitchTo(caller);
}

/* Row triggers are not inherited, so rows of such a table would be missed. */
bool
bloomx_has_heirs(Oid source)
{
	return get_rel_relkind(source) == RELKIND_RELATION &&
		   bloomx_catalog_rows(InheritsRelationId, InheritsParentIndexId,
							   Anum_pg_inherits_inhparent, source, NULL) != NIL;
}

void
bloomx_check_no_heirs(Oid source)
{
	if (bloomx_has_heirs(source))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"%s\" cannot be both tracked and inherited from",
					   get_rel_name(source)),
				errdetail("The filter would miss the rows of the inheriting table."),
				errhint("Use declarative partitioning."));
}

static bool
column_is(Relation catalog, TupleTableSlot *row, const char *column, const char *name)
{
	bool is_null;
	Datum value =
		slot_getattr(row, get_attnum(RelationGetRelid(catalog), column), &is_null);

	return !is_null && namestrcmp(DatumGetName(value), name) == 0;
}

static bool
names_table(Relation catalog, TupleTableSlot *row, void *table)
{
	return column_is(catalog, row, "table_name", get_rel_name(*(Oid *) table)) &&
		   column_is(catalog, row, "schema_name",
					 get_namespace_name(get_rel_namespace(*(Oid *) table)));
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
	Snapshot latest = bloomx_latest_snapshot();
	bool found = bloomx_any_row(catalog, latest, names_table, &source);

	UnregisterSnapshot(latest);
	table_close(catalog, AccessShareLock);
	return found;
}

/* A chunk has its hypertable as its only parent, and gets copies of that one's triggers. */
bool
bloomx_is_chunk(Oid table)
{
	return has_superclass(table) &&
		   bloomx_is_hypertable(get_partition_parent(table, true));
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

	Oid whole = bloomx_is_chunk(source) ? get_partition_parent(source, true) : source;

	if (bloomx_is_hypertable(whole))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot track hypertable \"%s\" or its chunks",
					   get_rel_name(whole)),
				errdetail("TimescaleDB keeps its rows where the filter would miss them."),
				errhint(LOAD_HINT));
	bloomx_check_not_distributed(source);
	bloomx_check_no_heirs(source);
}

/* CREATE TRIGGER passes over such a partition, which older snapshots still see and write. */
void
bloomx_check_no_pending_detach(Oid source)
{
	List *leaving = bloomx_leaving_tables_of(source);

	if (leaving != NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot change the tracking of \"%s\" while partition \"%s\" is being detached",
					   get_rel_name(source), get_rel_name(linitial_oid(leaving))),
				errhint(BLOOMX_FINALIZE_HINT));
}

/* A crash empties an unlogged table, and must then empty a filter that has its keys. */
bool
bloomx_needs_unlogged_filter(const BloomxTracker *source)
{
	foreach_oid (table, source->mode == BLOOMX_COUNTS_ROWS
							? bloomx_tables_of(source->table)
							: list_make1_oid(source->table))
		if (bloomx_persistence_of(table) == RELPERSISTENCE_UNLOGGED)
			return true;
	return false;
}

/* Would a crash take away rows that the filter goes on counting? */
bool
bloomx_outlasts_table(const BloomxTracker *tracker)
{
	return tracker->is_unlogged && tracker->mode == BLOOMX_COUNTS_ROWS &&
		   bloomx_persistence_of(tracker->filter) == RELPERSISTENCE_PERMANENT;
}

/* A row from before this transaction shows that commits do not empty the table. */
static bool
is_known_to_keep_rows(Oid table)
{
	Snapshot before = bloomx_latest_snapshot();

	before->curcid = FirstCommandId;
	if (!list_member_oid(keeping_rows, table) && bloomx_has_rows(table, before))
		bloomx_note_keeps_rows(table);
	UnregisterSnapshot(before);
	return list_member_oid(keeping_rows, table);
}

/* Refuses a source or a partition that can be emptied without a trigger firing. */
void
bloomx_check_persistence(const BloomxTracker *tracker)
{
	if (tracker->holds_rows &&
		bloomx_persistence_of(tracker->table) == RELPERSISTENCE_TEMP &&
		!is_known_to_keep_rows(tracker->table))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot track \"%s\"", get_rel_name(tracker->table)),
				errdetail(
					"It may have ON COMMIT DELETE ROWS, which would empty the table but not its filter."),
				errhint("Create it again without that clause, and use TRUNCATE."));
	if (bloomx_outlasts_table(tracker))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("filter table \"%s\" cannot count the rows of unlogged table \"%s\"",
					   get_rel_name(tracker->filter), get_rel_name(tracker->table)),
				errdetail(
					"A crash would empty the table and leave its keys in the filter."),
				errhint(
					"Make the filter table unlogged too, or rebuild it with keep_deleted."));
}
