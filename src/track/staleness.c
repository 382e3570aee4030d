/*
 * staleness.c
 *	  Whether a tracked filter is right, and which of its partitions are live.
 *
 * A filter is current if the triggers of the source and of each partition always fire,
 * and each of those tables has a matching stamp, or else no rows and no counts.
 * Otherwise it is stale, and probes are refused.  The verdict is never stored.  One of
 * "current" is kept in the description, and one of "stale" is worked out each time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "contexts.h"
#include "track/description.h"

/* The catalog is not read at one instant, so DDL that commits meanwhile can mislead. */
#define ATTEMPTS 3

/* What the latest snapshot shows of a tracked filter. */
typedef struct Judgement
{
	char *why_stale; /* or NULL */
	BloomxHead head;
	List *stamps;
	List *tables;
	bool has_unstamped;
	bool may_change_keys;
} Judgement;

static char *
judge_table(Judgement *judgement, const BloomxDescription *description,
			const BloomxTrackedTable *table, Snapshot latest)
{
	const BloomxTracker *tracker = &table->tracker;
	BloomxStampState state =
		bloomx_stamp_state(bloomx_stamp_of(judgement->stamps, table->table), tracker);

	if (!tracker->fires || tracker->is_inherited == (table->table == description->source))
		return bloomx_describe_missing_trigger(table->table);
	if (bloomx_outlasts_table(tracker))
		return psprintf("A crash would empty \"%s\", which is unlogged, and not the filter.",
						get_rel_name(table->table));
	judgement->may_change_keys |=
		tracker->has_before_trigger || tracker->generation != description->key_generation;
	if (state == BLOOMX_CURRENT)
		return NULL;
	judgement->has_unstamped = true;
	if (bloomx_has_rows(table->table, latest))
		return psprintf("\"%s\" has rows that the filter may not have been told of.",
						get_rel_name(table->table));

	/* The counts of a partition need its stamp to be live.  Those of the source do not. */
	if (state == BLOOMX_UNSTAMPED &&
		(tracker->mode != BLOOMX_COUNTS_ROWS || tracker->is_inherited ||
		 !judgement->head.has_metadata))
		return NULL;
	return psprintf("The filter may have missed changes to \"%s\".",
					get_rel_name(table->table));
}

/*
 * The partitions are listed after the stamps are read.  Otherwise one that is attached in
 * between would be missing from a verdict that is kept for the snapshots that see it.
 */
static void
judge_tables(Judgement *judgement, BloomxDescription *description)
{
	BloomxTable filter;

	bloomx_table_open(&filter, description->filter, AccessShareLock, NULL);
	bloomx_read_head(&judgement->head, &filter, BLOOMX_NO_LOG);
	judgement->stamps = bloomx_read_stamps(&filter, InvalidOid);
	judgement->tables = bloomx_tables_of(description->source);
	description->judgements++;

	MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("judgement"));

	foreach_oid (member, judgement->tables)
	{
		MemoryContextReset(CurrentMemoryContext);

		BloomxStamp stamp = bloomx_stamp_of(judgement->stamps, member);
		BloomxTrackedTable *table = bloomx_stamped_table(description, &stamp);

		table->listed_in = description->judgements;
		if (judge_table(judgement, description, table, filter.snapshot) == NULL)
			continue;

		/* The stamp's writer may have committed, and not yet have sent its invalidation. */
		table->is_outdated = true;
		judgement->why_stale =
			judge_table(judgement, description,
						bloomx_tracked_table(description, table->table), filter.snapshot);
		if (judgement->why_stale)
			break;
	}
	if (judgement->why_stale)
		judgement->why_stale = MemoryContextStrdup(caller, judgement->why_stale);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	bloomx_table_close(&filter);
}

/*
 * The snapshot is taken after the partitions were listed.  So whoever sees as much also
 * sees that the others have left, and where their rows have gone.
 */
static void
keep_verdict(BloomxDescription *description, const Judgement *judgement)
{
	Snapshot latest = bloomx_latest_snapshot();
	List *queried = bloomx_queried_tables_of(description->source, latest);
	BloomxLiveness live =
		bloomx_live_partitions(description->filter, judgement->stamps, queried);
	BloomxLiveness all =
		list_length(queried) < list_length(judgement->tables)
			? bloomx_live_partitions(description->filter, judgement->stamps,
									 judgement->tables)
			: (BloomxLiveness){0};

	bloomx_identify_snapshot(&description->judged_by, latest, description->memory);
	UnregisterSnapshot(latest);
	bloomx_copy_liveness(&description->live, &live, description->memory);
	bloomx_copy_liveness(&description->reserved, &all, description->memory);
	description->may_change_keys = judgement->may_change_keys;
	description->stamps_version = judgement->head.stamps_version;

	/* A row that enters a table without a stamp changes nothing that we would notice. */
	description->is_current = !judgement->has_unstamped;
}

static Judgement
judge(BloomxDescription *description)
{
	Judgement judgement;

	for (int attempt = 1;; attempt++)
	{
		AcceptInvalidationMessages();
		description->is_current = false;
		judgement = (Judgement){.why_stale = bloomx_described(description)->why_unusable};
		if (judgement.why_stale == NULL && description->mode != BLOOMX_STANDS_ALONE)
			judge_tables(&judgement, description);
		if (judgement.why_stale == NULL || attempt == ATTEMPTS)
			break;
		bloomx_invalidate_description(description, description->filter);
	}
	if (judgement.why_stale == NULL && description->mode != BLOOMX_STANDS_ALONE)
		keep_verdict(description, &judgement);
	return judgement;
}

/* A sentence on why the filter is stale now, or NULL if it is current or stands alone. */
char *
bloomx_why_stale(BloomxDescription *description)
{
	char *reason = judge(description).why_stale;

	reason = description->why_restoring ? description->why_restoring : reason;
	return reason ? pstrdup(reason) : NULL;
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

/*
 * An ALTER TABLE that rewrites a table copies its latest rows, and our own shows them to
 * the transaction's snapshot.  So if we have altered the filter or one of its tables, the
 * snapshot may see later rows in that one than in the others.  Call after reading a view.
 */
bool
bloomx_may_see_later_rows(BloomxDescription *description)
{
	uint64 generation = description->generation;

	if (!IsolationUsesXactSnapshot() ||
		!TransactionIdIsValid(GetTopTransactionIdIfAny()) ||
		description->unaltered_in == generation + 1)
		return false;
	foreach_oid (member,
				 lappend_oid(bloomx_tables_of(description->source), description->filter))
		if (bloomx_is_changed_by_us(RELOID, member))
			return true;
	description->unaltered_in = generation + 1;
	return false;
}

/* Does the snapshot see a partition that has since been dropped or detached? */
static bool
sees_former_partition(BloomxDescription *description, List *tables, Snapshot snapshot)
{
	foreach_oid (parent, tables)
		foreach_ptr (HeapTupleData, row,
					 bloomx_tracked_table(description, parent)->tracker.holds_rows
						 ? NIL
						 : bloomx_catalog_rows(InheritsRelationId, InheritsParentIndexId,
											   Anum_pg_inherits_inhparent, parent,
											   snapshot))
		{
			const BloomxTrackedTable *table =
				hash_search(description->tables,
							&((Form_pg_inherits) GETSTRUCT(row))->inhrelid, HASH_FIND,
							NULL);

			if (table == NULL || table->listed_in != description->judgements)
				return true;
		}
	return false;
}

/*
 * A table that has been read since the snapshot, as after TRUNCATE or ATTACH PARTITION,
 * has another stamp.  After a takeover, the snapshot sees the keys of another source.
 */
static BloomxCurrency
compare_stamps(List *stamps, List *latest_stamps, List *tables, const BloomxHead *head,
			   Snapshot snapshot)
{
	BloomxCurrency currency = BLOOMX_FOR_SNAPSHOT;

	foreach_oid (member, tables)
	{
		BloomxStamp then = bloomx_stamp_of(stamps, member);
		BloomxStamp now = bloomx_stamp_of(latest_stamps, member);

		if (then.exists ? !now.exists || !ItemPointerEquals(&then.tid, &now.tid)
						: (foreach_current_index(member) == 0 && head->has_metadata &&
						   now.exists) ||
							  bloomx_has_rows(then.table, snapshot))
			return BLOOMX_NOT_FOR_SNAPSHOT;
		currency = then.exists ? currency : BLOOMX_WHILE_EMPTY;
	}
	return currency;
}

/*
 * A snapshot of an earlier command does not see the counts that our own later reading of a
 * table has written.  That is right only for a table which was not yet a partition.
 */
static void
check_not_read_later(const BloomxTable *table, List *stamps, List *tables)
{
	if (table->snapshot->curcid == GetCurrentCommandId(false))
		return;

	List *earlier = bloomx_read_stamps(table, InvalidOid);
	bool was_tracked = bloomx_stamp_of(earlier, linitial_oid(tables)).exists;

	foreach_oid (member, tables)
	{
		BloomxStamp then = bloomx_stamp_of(earlier, member);
		BloomxStamp now = bloomx_stamp_of(stamps, member);

		if ((then.exists ? then.number != now.number || then.version != now.version ||
							   then.is_revoked != now.is_revoked
						 : !was_tracked) &&
			bloomx_has_rows(member, table->snapshot))
			bloomx_report_own_change(table->relid,
									 psprintf("The transaction has read the keys of \"%s\" into it.",
											  get_rel_name(member)));
	}
}

static BloomxCurrency
check_tracked(BloomxDescription *description, const Judgement *judgement,
			  BloomxTable table, BloomxContents *contents, bool is_latest)
{
	BloomxTable as_given = table;

	/* Our own commands change the catalog for all our snapshots, and so the stamps too. */
	PushCopiedSnapshot(table.snapshot);
	table.snapshot = GetActiveSnapshot();
	table.snapshot->curcid = GetCurrentCommandId(false);

	List *tables = bloomx_queried_tables_of(description->source, table.snapshot);
	List *stamps = bloomx_read_stamps(&table, InvalidOid);
	BloomxLiveness live = bloomx_live_partitions(description->filter, stamps, tables);
	BloomxCurrency currency = compare_stamps(stamps, judgement->stamps, tables,
											 &contents->head, table.snapshot);

	/*
	 * A snapshot from before a partition left does not see where its rows have gone.  Only
	 * REPEATABLE READ must put up with that, as its queries do.
	 */
	if ((is_latest || !IsolationUsesXactSnapshot()) &&
		sees_former_partition(description, judgement->tables, table.snapshot))
		currency = BLOOMX_NOT_FOR_SNAPSHOT;
	PopActiveSnapshot();
	if (currency != BLOOMX_NOT_FOR_SNAPSHOT)
		check_not_read_later(&as_given, stamps, tables);
	bloomx_copy_liveness(&contents->live, &live, description->memory);
	return currency;
}

/*
 * Sets the live partitions if the kept verdict holds for the table's snapshot.  One from
 * before the filter was truncated sees our own markers, and no metadata.
 */
static bool
take_verdict(const BloomxDescription *description, const BloomxTable *table,
			 BloomxContents *contents)
{
	if (!description->is_current || !contents->head.has_metadata ||
		contents->head.stamps_version != description->stamps_version ||
		(description->live.set != NULL &&
		 !bloomx_sees_as_much(table->snapshot, &description->judged_by)))
		return false;
	bloomx_copy_liveness(&contents->live, &description->live, description->memory);
	return true;
}

/*
 * Says whether contents that have just been read are right for the table's snapshot, and
 * sets their live partitions.  It is an error if the filter is stale now.
 */
BloomxCurrency
bloomx_check_current(BloomxDescription *description, const BloomxTable *table,
					 BloomxContents *contents, bool is_latest)
{
	const BloomxHead *head = &contents->head;

	/*
	 * An old verdict would still match an old snapshot, whose rows may have been
	 * truncated.
	 */
	if (bloomx_described(description)->is_current && description->may_have_new_stamps)
	{
		description->is_current = description->may_have_new_stamps = false;
		description->is_current =
			bloomx_latest_head(description->filter).stamps_version ==
			description->stamps_version;
	}

	if (take_verdict(description, table, contents))
		return BLOOMX_FOR_SNAPSHOT;

	Judgement judgement =
		description->mode != BLOOMX_STANDS_ALONE ? judge(description) : (Judgement){0};

	if (judgement.why_stale)
		bloomx_report_stale(description->filter, judgement.why_stale);
	if (description->mode != BLOOMX_STANDS_ALONE)
		return take_verdict(description, table, contents)
				   ? BLOOMX_FOR_SNAPSHOT
				   : check_tracked(description, &judgement, *table, contents, is_latest);
	bloomx_copy_liveness(&contents->live, &(BloomxLiveness){0}, NULL);
	if (is_latest)
		return BLOOMX_FOR_SNAPSHOT;

	/*
	 * A filter that the snapshot sees as tracked may have been stale for it.  Only the
	 * catalog can always tell, since an emptied filter has no marker and bloom_untrack() may
	 * write nothing.  READ COMMITTED would just take a later snapshot, so it asks only if
	 * that would see more.
	 */
	if ((IsolationUsesXactSnapshot() || head->unseen_writers != NIL) &&
		bloomx_was_tracked(description->filter, table->snapshot))
		return BLOOMX_NOT_FOR_SNAPSHOT;
	if (head->stamps_version == 0)
		return BLOOMX_FOR_SNAPSHOT;

	/* The snapshot may be from before bloom_untrack(), which drops the dead counts. */
	BloomxHead latest = bloomx_latest_head(description->filter);

	return latest.stamps_version == head->stamps_version ||
				   TransactionIdIsCurrentTransactionId(latest.writer)
			   ? BLOOMX_FOR_SNAPSHOT
			   : BLOOMX_NOT_FOR_SNAPSHOT;
}
