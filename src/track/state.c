/*
 * state.c
 *	  Whether a tracked filter has every key of its source.
 *
 * A tracker is current if the triggers of the source and of each partition always fire,
 * and each of those tables has a stamp or no rows.  Otherwise it is stale, and probes are
 * refused.  The state is never stored.  It is worked out from the catalog and the stamps,
 * and remembered until one of the tables changes.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "nodes/nodeFuncs.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "keys/fields.h"
#include "table/head.h"
#include "track/stamps.h"
#include "track/state.h"

#define MAX_KNOWN_FILTERS 64

/* The catalog is not read at one instant, so DDL that commits meanwhile can mislead. */
#define ATTEMPTS 3

typedef struct Known
{
	Oid filter;
	bool is_outdated;
	MemoryContext memory;
	Oid source;   /* invalid if the filter is not tracked */
	List *tables; /* the source and its partitions */
	List *field_types;
	bool is_current;
	List *writers; /* of the stamps, as OIDs */
} Known;

static List *known_filters;

/* A filter can come to be tracked by a change to any table. */
static void
at_relation_change(Datum arg, Oid relid)
{
	ListCell *cell;

	foreach (cell, known_filters)
	{
		Known *known = lfirst(cell);

		known->is_outdated |= !OidIsValid(relid) || relid == known->filter ||
							  known->tables == NIL ||
							  list_member_oid(known->tables, relid);
	}
}

/* A function or an enum may be part of a key. */
static void
at_catalog_change(Datum arg, BloomxCacheId cache, uint32 hash)
{
	at_relation_change(arg, InvalidOid);
}

void
bloomx_state_init(void)
{
	CacheRegisterSyscacheCallback(PROCOID, at_catalog_change, (Datum) 0);
	CacheRegisterSyscacheCallback(ENUMOID, at_catalog_change, (Datum) 0);
	CacheRegisterRelcacheCallback(at_relation_change, (Datum) 0);
}

static List *
field_types_of(Node *key)
{
	List *types = NIL;
	ListCell *cell;

	foreach (cell, bloomx_key_fields(key))
		types = lappend_oid(types, exprType(lfirst(cell)));
	return types;
}

static void
describe(Known *known)
{
	known->source = bloomx_source_of(known->filter);
	if (!OidIsValid(known->source))
		return;

	List *tables = find_all_inheritors(known->source, NoLock, NULL);
	const BloomxTracker *tracker = bloomx_tracker_for(known->source, known->filter);
	List *types = field_types_of(tracker ? tracker->key : NULL);
	MemoryContext caller = MemoryContextSwitchTo(known->memory);

	known->tables = list_copy(tables);
	known->field_types = list_copy(types);
	MemoryContextSwitchTo(caller);
}

/* The result lasts until the next call. */
static Known *
known_about(Oid filter)
{
	ListCell *cell;

	foreach (cell, known_filters)
	{
		Known *known = lfirst(cell);

		if (known->is_outdated || list_length(known_filters) > MAX_KNOWN_FILTERS)
		{
			known_filters = foreach_delete_current(known_filters, cell);
			MemoryContextDelete(known->memory);
		}
		else if (known->filter == filter)
			return known;
	}

	MemoryContext memory =
		AllocSetContextCreate(TopMemoryContext, "bloomx tracker", ALLOCSET_SMALL_SIZES);
	Known *known = MemoryContextAlloc(memory, sizeof(Known));
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	/* It has no filter until it is complete, so that after an error it is never found. */
	*known = (Known){.memory = memory};
	known_filters = lappend(known_filters, known);
	MemoryContextSwitchTo(caller);

	Known found = {.filter = filter, .memory = memory};

	describe(&found);
	found.is_outdated = known->is_outdated;
	*known = found;
	return known;
}

static bool
has_rows(Oid table, Snapshot snapshot)
{
	Relation relation = try_relation_open(table, AccessShareLock);
	bool found = false;

	if (relation == NULL)
		return false;
	if (relation->rd_rel->relkind == RELKIND_RELATION)
	{
		TableScanDesc scan = bloomx_table_beginscan(relation, snapshot);
		TupleTableSlot *row = table_slot_create(relation, NULL);

		found = table_scan_getnextslot(scan, ForwardScanDirection, row);
		ExecDropSingleTupleTableSlot(row);
		table_endscan(scan);
	}
	relation_close(relation, AccessShareLock);
	return found;
}

static bool
has_helper(Oid table, BloomxRole role)
{
	ListCell *cell;

	foreach (cell, bloomx_helper_triggers(table))
		if (((BloomxTrigger *) lfirst(cell))->role == role &&
			((BloomxTrigger *) lfirst(cell))->enabled == TRIGGER_FIRES_ALWAYS)
			return true;
	return false;
}

/* Release 1.0 wrote no stamps. */
static bool
predates_stamps(const BloomxTable *filter, Snapshot snapshot,
				const BloomxTracker *tracker)
{
	BloomxHead head;

	if (!tracker->lists_columns)
		return false;
	bloomx_read_head(&head, filter, snapshot, BLOOMX_VISIBLE_RUNS);
	return head.has_metadata;
}

static char *
describe_lapse(Oid table)
{
	return psprintf("A trigger of bloomx on \"%s\" is missing, or does not always fire.",
					get_rel_name(table));
}

/* Why the filter lacks keys that the snapshot sees, or NULL.  Remembers what will last. */
static char *
judge(Known *known, const BloomxTable *filter, Snapshot snapshot)
{
	List *stamps = bloomx_read_stamps(filter, snapshot);
	List *writers = NIL;
	bool will_last = true;
	ListCell *cell;

	if (bloomx_is_distributed(known->source))
		return psprintf("\"%s\" is managed by Citus.", get_rel_name(known->source));
	if (!has_helper(known->source, BLOOMX_ON_TRUNCATE))
		return describe_lapse(known->source);
	foreach (cell, known->tables)
	{
		const BloomxTracker *tracker =
			bloomx_tracker_for(lfirst_oid(cell), known->filter);

		if (!bloomx_tracker_fires(tracker) ||
			(!tracker->is_inherited && tracker->table != known->source))
			return describe_lapse(lfirst_oid(cell));
		if (!tracker->is_inherited && !tracker->lists_columns &&
			!has_helper(known->filter, BLOOMX_ON_FILTER))
			return describe_lapse(known->filter);

		const BloomxStamp *stamp =
			bloomx_find_stamp(stamps, tracker, BLOOMX_TRUST_UPGRADED);

		if (stamp && TransactionIdIsNormal(stamp->writer))
			writers = list_append_unique_oid(writers, stamp->writer);
		if (stamp || (stamps == NIL && predates_stamps(filter, snapshot, tracker)))
			continue;
		if (has_rows(tracker->table, snapshot))
			return psprintf("\"%s\" has rows that the filter has not been told of.",
							get_rel_name(tracker->table));
		will_last = false;
	}
	if (will_last)
	{
		MemoryContext caller = MemoryContextSwitchTo(known->memory);

		list_free(known->writers);
		known->writers = list_copy(writers);
		known->is_current = true;
		MemoryContextSwitchTo(caller);
	}
	return NULL;
}

/* A sentence on why the filter is stale now, or NULL if it is current or not tracked. */
char *
bloomx_why_stale(const BloomxTable *filter)
{
	Oid relid = RelationGetRelid(filter->relation);
	char *reason = NULL;

	for (int attempt = 0; attempt < ATTEMPTS; attempt++)
	{
		AcceptInvalidationMessages();

		Known *known = known_about(relid);

		if (!OidIsValid(known->source) || known->is_current)
			return NULL;

		Snapshot latest = bloomx_latest_snapshot(relid, CurrentResourceOwner);

		reason = judge(known, filter, latest);
		UnregisterSnapshot(latest);
		if (reason == NULL)
			break;
		known->is_outdated = true;
	}
	return reason;
}

bool
bloomx_is_stale(Oid filter)
{
	BloomxTable table;

	bloomx_table_open(&table, filter, AccessShareLock);

	bool is_stale = bloomx_why_stale(&table) != NULL;

	bloomx_table_close(&table);
	return is_stale;
}

static bool
sees_all(Snapshot snapshot, List *writers)
{
	ListCell *cell;

	foreach (cell, writers)
		if (TransactionIdFollowsOrEquals(lfirst_oid(cell), snapshot->xmin) &&
			(TransactionIdIsCurrentTransactionId(lfirst_oid(cell))
				 ? snapshot->curcid < GetCurrentCommandId(false)
				 : XidInMVCCSnapshot(lfirst_oid(cell), snapshot)))
			return false;
	return true;
}

/*
 * Raises an error if the filter is stale.  Returns false if it is current now, but the
 * snapshot sees rows of the source without their keys, as after a later ATTACH PARTITION.
 */
bool
bloomx_check_current(const BloomxTable *filter, Snapshot snapshot)
{
	Known *known = known_about(RelationGetRelid(filter->relation));

	if (!OidIsValid(known->source) ||
		(known->is_current && sees_all(snapshot, known->writers)) ||
		judge(known, filter, snapshot) == NULL)
		return true;

	char *reason = bloomx_why_stale(filter);

	if (reason)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" is stale",
					   RelationGetRelationName(filter->relation)),
				errdetail("%s", reason),
				errhint(
					"Enable the triggers if they are disabled, or call bloom_rebuild()."));
	return false;
}

bool
bloomx_is_tracked(Oid filter)
{
	return OidIsValid(known_about(filter)->source);
}

/* If the filter's keys are bloom_key() of a source's fields, their types; or else NIL. */
List *
bloomx_tracked_field_types(Oid filter)
{
	return list_copy(known_about(filter)->field_types);
}
