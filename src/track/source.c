/*
 * source.c
 *	  Listing and reading the tables that hold a source's rows.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/lock.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "statement.h"
#include "track/tracker.h"

#define KEYS_AT_ONCE 1024

static List *
list_tables(Oid table, bool omits_detached)
{
	List *tables = list_make1_oid(table);

	for (int i = 0; i < list_length(tables); i++)
		if (get_rel_relkind(list_nth_oid(tables, i)) == RELKIND_PARTITIONED_TABLE)
			tables =
				list_concat(tables,
							find_inheritance_children_extended(list_nth_oid(tables, i),
															   omits_detached, NoLock,
															   NULL, NULL));
	return tables;
}

/* The table and then all its partitions, also those being detached.  It locks none. */
List *
bloomx_tables_of(Oid table)
{
	return list_tables(table, false);
}

/* Those of them that a query under the snapshot scans. */
List *
bloomx_queried_tables_of(Oid table, Snapshot snapshot)
{
	PushActiveSnapshot(snapshot);

	List *tables = list_tables(table, true);

	PopActiveSnapshot();
	return tables;
}

/* Those that no new query scans, since DETACH CONCURRENTLY has begun on them. */
List *
bloomx_leaving_tables_of(Oid table)
{
	Snapshot latest = bloomx_latest_snapshot();
	List *all = bloomx_tables_of(table),
		 *queried = bloomx_queried_tables_of(table, latest);

	UnregisterSnapshot(latest);
	return equal(all, queried) ? NIL : list_difference_oid(all, queried);
}

/* The trackers whose triggers all fire, among a table and its partitions. */
List *
bloomx_complete_trackers(Oid table, Oid filter)
{
	List *trackers = NIL;

	foreach_oid (member, bloomx_tables_of(table))
	{
		BloomxTracker *tracker = bloomx_tracker_for(member, filter);

		if (tracker && tracker->is_complete)
			trackers = lappend(trackers, tracker);
	}
	return trackers;
}

/* Does the table itself have a row?  It need not be locked, or still exist. */
bool
bloomx_has_rows(Oid table, Snapshot snapshot)
{
	Relation relation = try_relation_open(table, AccessShareLock);
	bool found = relation && relation->rd_rel->relkind == RELKIND_RELATION &&
				 bloomx_any_row(relation, snapshot, NULL, NULL);

	if (relation)
		relation_close(relation, AccessShareLock);
	return found;
}

/* A scan of one table's keys, as its owner and in memory of its own. */
typedef struct KeyScan
{
	MemoryContext outer;
	Relation table;
	BloomxCaller caller;
	BloomxKeyReader *reader;
	TableScanDesc rows;
	TupleTableSlot *row;
} KeyScan;

/*
 * The table must have been locked before the snapshot was taken, or a rewrite could hide
 * its rows.
 */
static KeyScan
begin_scan(const BloomxTracker *tracker, Snapshot snapshot)
{
	KeyScan scan = {.outer = MemoryContextSwitchTo(bloomx_new_memory("scan"))};

	scan.table = table_open(tracker->table, AccessShareLock);
	scan.caller = bloomx_become_owner(scan.table);

	/* The key's functions may need an active snapshot. */
	PushActiveSnapshot(snapshot);
	scan.reader = bloomx_key_reader(tracker->key);
	scan.rows = bloomx_table_beginscan(scan.table, snapshot);
	scan.row = table_slot_create(scan.table, NULL);
	return scan;
}

static inline bool
next_row(const KeyScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	return table_scan_getnextslot(scan->rows, ForwardScanDirection, scan->row);
}

static void
end_scan(const KeyScan *scan)
{
	ExecDropSingleTupleTableSlot(scan->row);
	table_endscan(scan->rows);
	FreeExprContext(scan->reader->context, true);
	PopActiveSnapshot();
	bloomx_become_caller(scan->caller);
	table_close(scan->table, NoLock);
	MemoryContextDelete(MemoryContextSwitchTo(scan->outer));
}

/* Gives the sink the key of each row of one table, whatever its row security. */
void
bloomx_scan_keys(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
				 BloomxKeySink sink, void *arg)
{
	uint64 hashes[KEYS_AT_ONCE];
	size_t count = 0;

	if (!tracker->holds_rows)
		return;

	KeyScan scan = begin_scan(tracker, snapshot);

	while (next_row(&scan))
	{
		count += bloomx_hash_row(scan.reader, scan.row, seed, &hashes[count]);
		if (count == KEYS_AT_ONCE)
		{
			sink(hashes, count, arg);
			count = 0;
		}
	}
	sink(hashes, count, arg);
	end_scan(&scan);
}

/* Finds a key with that hash in one table, and copies it into the current memory context. */
bool
bloomx_find_key(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
				uint64 wanted, Datum *key)
{
	bool found = false;
	uint64 hash;

	if (!tracker->holds_rows)
		return false;

	KeyScan scan = begin_scan(tracker, snapshot);

	while (!found && next_row(&scan))
		found = bloomx_hash_row(scan.reader, scan.row, seed, &hash) && hash == wanted;
	if (found)
	{
		Oid type = exprType(tracker->key);
		MemoryContext inner = MemoryContextSwitchTo(scan.outer);

		*key = datumCopy(bloomx_key_of_row(scan.reader, scan.row, &(bool){false}),
						 get_typbyval(type), get_typlen(type));
		MemoryContextSwitchTo(inner);
	}
	end_scan(&scan);
	return found;
}

/*
 * A statement can store rows before it shows them to the triggers, as COPY does.  A scan
 * in between would count them a first time.  And one that began before the table had
 * its triggers would store rows after the scan, and never fire them.
 */
void
bloomx_check_not_writing(Oid source)
{
	foreach_oid (member, bloomx_tables_of(source))
	{
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, member);

		Relation table = bloomx_lock_is_held(&tag, RowExclusiveLock)
							 ? try_relation_open(member, NoLock)
							 : NULL;

		if (table && table->rd_refcnt > 1)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("cannot read the keys of \"%s\" while a statement of this session may be writing it",
						   RelationGetRelationName(table)),
					errhint(
						"Make this call in a statement of its own, and close cursors on the table."));
		if (table)
			relation_close(table, NoLock);
	}
}
