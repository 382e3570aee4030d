/*
 * state.c
 *	  Whether a tracked filter is right, and which of its partitions are live.
 *
 * A filter is current if the triggers of the source and of each partition always fire,
 * and each of those tables has a matching stamp, or else no rows and no counts.
 * Otherwise it is stale, and probes are refused.  The state is never stored.  It is
 * worked out from the catalog and the stamps, and remembered until one of them changes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "core/sort.h"
#include "keys/fields.h"
#include "track/feed.h"
#include "track/source.h"
#include "track/stamps.h"
#include "track/state.h"
#include "track/trackable.h"

#define MAX_CACHED_STATES 64

/* The catalog is not read at one instant, so DDL that commits meanwhile can mislead. */
#define ATTEMPTS 3

typedef struct FilterState
{
	Oid filter;
	bool is_outdated;
	MemoryContext memory;
	BloomxMode mode;
	bool is_guarded;
	bool is_unique;
	Oid source;   /* invalid if the filter has none */
	List *tables; /* the source and its partitions */
	List *field_types;

	/* The filter is known to be current for the snapshots that see this version. */
	bool is_current;
	uint64 stamps_version;
	BloomxLiveness live;
} FilterState;

static List *cached_states;

/* A filter can come to be tracked by a change to any table. */
void
bloomx_invalidate_states(Oid relid)
{
	ListCell *cell;

	foreach (cell, cached_states)
	{
		FilterState *state = lfirst(cell);

		state->is_outdated |= !OidIsValid(relid) || relid == state->filter ||
							  state->tables == NIL ||
							  list_member_oid(state->tables, relid);
	}
}

static void
describe(FilterState *state)
{
	state->source = bloomx_source_of(state->filter);

	const BloomxTracker *tracker = OidIsValid(state->source)
									   ? bloomx_tracker_for(state->source, state->filter)
									   : NULL;

	state->mode = tracker ? tracker->mode : bloomx_read_mode(state->filter);
	state->is_unique = bloomx_is_unique(state->filter);
	state->is_guarded = bloomx_always_fires(bloomx_guard_of(state->filter));
	if (tracker == NULL)
		return;

	List *tables = bloomx_tables_of(state->source);
	List *types = bloomx_field_types(tracker->key);
	MemoryContext caller = MemoryContextSwitchTo(state->memory);

	state->tables = list_copy(tables);
	state->field_types = copyObjectImpl(types);
	MemoryContextSwitchTo(caller);
}

/* The result lasts until the next call. */
static FilterState *
state_of(Oid filter)
{
	ListCell *cell;

	foreach (cell, cached_states)
	{
		FilterState *state = lfirst(cell);

		if (state->is_outdated || list_length(cached_states) > MAX_CACHED_STATES)
		{
			cached_states = foreach_delete_current(cached_states, cell);
			MemoryContextDelete(state->memory);
		}
		else if (state->filter == filter)
			return state;
	}

	MemoryContext memory =
		AllocSetContextCreate(TopMemoryContext, "bloomx tracker", ALLOCSET_SMALL_SIZES);
	FilterState *state = MemoryContextAlloc(memory, sizeof(FilterState));
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	/* It has no filter until it is complete, so that after an error it is never found. */
	*state = (FilterState){.memory = memory};
	cached_states = lappend(cached_states, state);
	MemoryContextSwitchTo(caller);

	FilterState found = {.filter = filter, .memory = memory};

	describe(&found);
	found.is_outdated = state->is_outdated;
	*state = found;
	return state;
}

/*
 * Locks the filter's source, if any, as a query would.  Commands on the source lock it
 * and then the filter, so whoever may write it later must keep to that order too.
 */
void
bloomx_lock_source(Oid filter)
{
	for (Oid locked = InvalidOid, source;
		 OidIsValid(source = state_of(filter)->source) && source != locked;
		 locked = source)
		LockRelationOid(source, AccessShareLock);
}

BloomxMode
bloomx_mode_of(Oid filter)
{
	return state_of(filter)->mode;
}

/* InvalidOid if the filter has none. */
Oid
bloomx_tracked_source(Oid filter)
{
	return state_of(filter)->source;
}

/* If the filter's keys are bloom_key() of a source's fields, their types; or else NIL. */
List *
bloomx_tracked_field_types(Oid filter)
{
	return copyObjectImpl(state_of(filter)->field_types);
}

static char *
describe_lapse(Oid table)
{
	return psprintf("A trigger of bloomx on \"%s\" is missing, or does not always fire.",
					get_rel_name(table));
}

/* The source's trigger for TRUNCATE, one that fires if there is a choice; or NULL. */
static const BloomxTrigger *
truncate_trigger_of(Oid source)
{
	const BloomxTrigger *found = NULL;
	ListCell *cell;

	foreach (cell, bloomx_statement_triggers(source))
		if (TRIGGER_FOR_TRUNCATE(((BloomxTrigger *) lfirst(cell))->type) &&
			!bloomx_always_fires(found))
			found = lfirst(cell);
	return found;
}

/* What the latest snapshot shows of a filter. */
typedef struct Finding
{
	char *why_stale; /* or NULL */
	char *lapse; /* the same, for a missing trigger that counts nothing, as in a restore */
	List *stamps;
	uint64 stamps_version;
	bool needs_no_stamps; /* since release 1.0 wrote none */
} Finding;

static char *
judge_table(Finding *finding, const BloomxTracker *tracker, bool has_metadata,
			Snapshot latest)
{
	BloomxStanding standing = bloomx_standing(finding->stamps, tracker);
	char *name = get_rel_name(tracker->table);

	if (bloomx_outlasts_table(tracker))
		return psprintf("A crash would empty \"%s\", which is unlogged, and not the filter.",
						name);
	if (standing == BLOOMX_CURRENT || finding->needs_no_stamps)
		return NULL;

	/* The counts of a partition need its stamp to be live.  Those of the source do not. */
	bool may_be_wrong =
		standing != BLOOMX_UNSTAMPED ||
		(tracker->mode == BLOOMX_COUNTS_ROWS && has_metadata && !tracker->is_inherited);

	if (bloomx_has_rows(tracker->table, latest))
		return psprintf("\"%s\" has rows that the filter may not have been told of.",
						name);

	return may_be_wrong ? psprintf("The filter may have missed changes to \"%s\".", name)
						: NULL;
}

static char *
judge(Finding *finding, const BloomxTable *filter, Snapshot latest)
{
	Oid relid = RelationGetRelid(filter->relation);
	const BloomxTracker *source = bloomx_source_tracker(relid);
	BloomxHead head;
	ListCell *cell;

	if (source == NULL)
		return bloomx_read_mode(relid) == BLOOMX_STANDS_ALONE
				   ? NULL
				   : pstrdup("Its source, or the triggers on that, have been dropped.");
	if (bloomx_is_distributed(source->table))
		return psprintf("\"%s\" is managed by Citus.", get_rel_name(source->table));
	if (bloomx_is_hypertable(source->table))
		return psprintf("\"%s\" is a hypertable.", get_rel_name(source->table));

	const BloomxTrigger *truncation = truncate_trigger_of(source->table),
						*guard = bloomx_guard_of(relid);

	if (truncation && !bloomx_always_fires(truncation))
		return describe_lapse(source->table);
	if (guard && !bloomx_always_fires(guard))
		return describe_lapse(relid);
	if (truncation == NULL || (guard == NULL && !source->lists_columns))
		finding->lapse = describe_lapse(truncation ? relid : source->table);

	bloomx_read_head(&head, filter, latest, BLOOMX_NO_LOG);
	finding->stamps = bloomx_read_stamps(filter, latest, InvalidOid);
	finding->stamps_version = head.stamps_version;
	finding->needs_no_stamps =
		source->lists_columns && head.has_metadata && finding->stamps == NIL;
	foreach (cell, bloomx_tables_of(source->table))
	{
		const BloomxTracker *tracker = bloomx_tracker_for(lfirst_oid(cell), relid);
		char *reason = !bloomx_tracker_fires(tracker) ||
							   (!tracker->is_inherited && tracker->table != source->table)
						   ? describe_lapse(lfirst_oid(cell))
						   : judge_table(finding, tracker, head.has_metadata, latest);

		if (reason)
			return reason;
	}
	return NULL;
}

static Finding
examine(const BloomxTable *filter)
{
	Finding finding;

	for (int attempt = 0; attempt < ATTEMPTS; attempt++)
	{
		AcceptInvalidationMessages();

		Snapshot latest = bloomx_latest_snapshot(RelationGetRelid(filter->relation),
												 CurrentResourceOwner);

		finding = (Finding){0};
		finding.why_stale = judge(&finding, filter, latest);
		UnregisterSnapshot(latest);
		if (finding.why_stale == NULL && finding.lapse == NULL)
			break;
	}
	return finding;
}

/* A sentence on why the filter is stale now, or NULL if it is current or stands alone. */
char *
bloomx_why_stale(Oid filter)
{
	BloomxTable table;

	bloomx_table_open(&table, filter, AccessShareLock);

	Finding finding = examine(&table);

	bloomx_table_close(&table);
	return finding.lapse ? finding.lapse : finding.why_stale;
}

void
bloomx_report_stale(Oid filter, const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("filter table \"%s\" is stale", get_rel_name(filter)),
			errdetail("%s", reason),
			OidIsValid(bloomx_source_of(filter))
				? errhint(
					  "Enable the triggers if they are disabled, or call bloom_repair().")
				: errhint("Call %s with its name, or bloom_untrack() to keep its keys as they are.",
						  bloomx_is_unique(filter) ? "bloom_unique()" : "bloom_track()"));
}

static void
report_if_stale(Oid filter, const char *reason)
{
	if (reason)
		bloomx_report_stale(filter, reason);
}

void
bloomx_require_current(Oid filter)
{
	const FilterState *state = state_of(filter);

	if (state->mode != BLOOMX_STANDS_ALONE && !state->is_current)
		report_if_stale(filter, bloomx_why_stale(filter));
}

/* The live partitions among a source's tables, or NULL if all its counts are live. */
BloomxLiveSet *
bloomx_live_numbers(Oid filter, List *stamps, List *tables)
{
	return bloomx_read_mode(filter) == BLOOMX_COUNTS_ROWS &&
				   get_rel_relkind(linitial_oid(tables)) == RELKIND_PARTITIONED_TABLE
			   ? bloomx_numbers_of(filter, stamps, tables)
			   : NULL;
}

static BloomxLiveness
liveness_of(Oid filter, List *stamps, List *tables)
{
	const BloomxLiveSet *set = bloomx_live_numbers(filter, stamps, tables);
	uint64 sum = 0;
	ListCell *cell;

	if (set == NULL)
		return (BloomxLiveness){0};

	Oid *numbered = palloc(set->size * sizeof(Oid));

	foreach (cell, tables)
	{
		const BloomxStamp *stamp = bloomx_find_stamp(stamps, filter, lfirst_oid(cell));

		if (stamp == NULL)
			continue;
		numbered[bloomx_lower_bound(set->sorted, set->size, stamp->number)] =
			stamp->table;
		sum += stamp->number;
	}
	return (BloomxLiveness){set, sum | 1, numbered};
}

/*
 * Is a filter that is current now also right for the active snapshot?  A table that has
 * been read since then, as after TRUNCATE or ATTACH PARTITION, has another stamp.
 * `will_last` is cleared unless the answer holds for all snapshots that see these stamps.
 */
static bool
suits_snapshot(const Finding *finding, const BloomxView *view, List *stamps, List *tables,
			   bool *will_last)
{
	Oid filter = view->relid;
	ListCell *cell;

	/* The counts of a plain table are live without a stamp, which would vouch for them. */
	if (view->mode == BLOOMX_COUNTS_ROWS && view->head.has_metadata &&
		get_rel_relkind(linitial_oid(tables)) == RELKIND_RELATION &&
		bloomx_find_stamp(stamps, filter, linitial_oid(tables)) == NULL)
		return false;

	foreach (cell, finding->needs_no_stamps ? NIL : tables)
	{
		const BloomxStamp *then = bloomx_find_stamp(stamps, filter, lfirst_oid(cell));
		const BloomxStamp *now =
			bloomx_find_stamp(finding->stamps, filter, lfirst_oid(cell));

		if (then && !(now && ItemPointerEquals(((ItemPointer) &then->tid),
											   ((ItemPointer) &now->tid))))
			return false;
		if (then)
			continue;
		if (bloomx_has_rows(lfirst_oid(cell), GetActiveSnapshot()))
			return false;
		*will_last = false;
	}
	return true;
}

static bool
check_tracked(BloomxView *view, const BloomxTable *filter, Oid source)
{
	uint64 generation = bloomx_feed_generation;
	Finding finding = examine(filter);
	bool depends_on_snapshot;

	/* A parallel restore may load rows before it has created those triggers. */
	report_if_stale(view->relid, finding.lapse && !view->is_for_rows ? finding.lapse
																	 : finding.why_stale);

	/* The statement may go on to probe under its own snapshot, which must be checked
	 * then. */
	bool is_statement_behind = view->latest && !IsolationUsesXactSnapshot() &&
							   ActiveSnapshotSet() &&
							   bloomx_sees_former_partition(source, GetActiveSnapshot());

	/* Our own commands change the catalog for all our snapshots, and so the stamps too. */
	PushCopiedSnapshot(view->snapshot);
	GetActiveSnapshot()->curcid = GetCurrentCommandId(false);

	List *tables = bloomx_queried_tables_of(source, &depends_on_snapshot);
	List *stamps = bloomx_read_stamps(filter, GetActiveSnapshot(), InvalidOid);
	bool will_last = !depends_on_snapshot && !is_statement_behind &&
					 finding.lapse == NULL &&
					 finding.stamps_version == view->head.stamps_version;

	/*
	 * A snapshot from before a partition left does not see where its rows have gone. Only
	 * REPEATABLE READ must put up with that, as its queries do.
	 */
	bool suits = suits_snapshot(&finding, view, stamps, tables, &will_last) &&
				 ((IsolationUsesXactSnapshot() && view->latest == NULL) ||
				  !bloomx_sees_former_partition(source, GetActiveSnapshot()));
	BloomxLiveness live = liveness_of(view->relid, stamps, tables);
	FilterState *state = state_of(view->relid);

	PopActiveSnapshot();
	bloomx_copy_liveness(&view->live, &live, bloomx_handle(view->relid)->memory);
	if (suits && will_last && generation == bloomx_feed_generation)
	{
		bloomx_copy_liveness(&state->live, &live, state->memory);
		state->stamps_version = finding.stamps_version;
		state->is_current = true;
	}
	return suits;
}

/*
 * Completes a view that has just been read, and raises an error if the filter is stale.
 * Returns false if it is current now, but not for the view's snapshot.
 */
bool
bloomx_check_current(BloomxView *view, const BloomxTable *filter)
{
	const FilterState *state = state_of(view->relid);
	BloomxHead latest;

	if (bloomx_handle(view->relid)->truncations > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("filter table \"%s\" cannot be used while its source is being truncated",
					   get_rel_name(view->relid)),
				errhint(
					"Use it after the TRUNCATE, and not from a trigger of another table in it."));
	view->mode = state->mode;
	view->is_guarded = state->is_guarded;
	view->is_unique = state->is_unique;

	/* A snapshot from before the filter was truncated sees only our own markers. */
	if (state->is_current && view->head.has_metadata &&
		state->stamps_version == view->head.stamps_version)
	{
		bloomx_copy_liveness(&view->live, &state->live,
							 bloomx_handle(view->relid)->memory);
		return true;
	}
	if (state->mode != BLOOMX_STANDS_ALONE)
		return check_tracked(view, filter, state->source);
	bloomx_copy_liveness(&view->live, &(BloomxLiveness){0}, NULL);
	if (view->head.stamps_version == 0)
		return true;

	/* The snapshot may be from before bloom_untrack(), which drops the dead counts. */
	bloomx_peek_head(&latest, filter);
	return latest.stamps_version == view->head.stamps_version ||
		   TransactionIdIsCurrentTransactionId(latest.writer) || view->latest;
}
