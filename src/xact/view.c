/*
 * view.c
 *	  The two views of a filter table: for the caller's snapshot, and the latest.
 *
 * Either view holds until the description is invalidated, or our own transaction writes
 * rows that the caller sees.  Beyond that, the snapshot view holds for snapshots with the
 * same contents.  Until a bulk change, both also hold for later snapshots, but only for the
 * keys that have no later mark in the claim table.
 *
 * A view keeps no snapshot registered, so it holds no xmin between calls.  The caller's
 * snapshot keeps VACUUM from the rows that it needs: they were live after that was taken.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "xact/view.h"

/* Asking the marks about more keys would take longer than reading the log again. */
#define MAX_KEYS_BEHIND 64

/*
 * A trigger runs a new command for each row, and all the commands since our last write
 * see the same in a table that SQL cannot change.
 */
static inline CommandId
equivalent_command(const BloomxView *view, CommandId command)
{
	return view->knows_writes ? Min(command, bloomx_own_writes.seen_from) : command;
}

static inline bool
holds_for(const BloomxHandle *handle, const BloomxView *view, CommandId command)
{
	return view->is_valid && view->generation == handle->description.generation &&
		   view->own_writes == bloomx_own_writes.count &&
		   view->command == equivalent_command(view, command);
}

static inline bool
has_changed(const BloomxHandle *handle, const BloomxView *view, BloomxChange kind)
{
	return view->changes[kind] != bloomx_changes_to(handle->relid, kind);
}

/* Is every change that has committed since among the view's unseen runs, or marked? */
static inline bool
marks_suffice(const BloomxHandle *handle, const BloomxView *view)
{
	return !has_changed(handle, view, BLOOMX_BULK_CHANGE) &&
		   !(view->contents.borrows && has_changed(handle, view, BLOOMX_RUN_DELETED));
}

/*
 * A table's row in pg_class as of one of our commands, or NULL.  Only a snapshot that sees
 * all other transactions' changes to the row may be used with a later command than the
 * first.  Another would see our own version beside an old one.
 */
static Form_pg_class
class_row_for(Oid relid, Snapshot snapshot, CommandId command)
{
	PushCopiedSnapshot(snapshot);
	GetActiveSnapshot()->curcid = command;

	List *rows = bloomx_catalog_rows(RelationRelationId, ClassOidIndexId,
									 Anum_pg_class_oid, relid, GetActiveSnapshot());

	PopActiveSnapshot();
	Assert(list_length(rows) <= 1);
	return rows != NIL ? (Form_pg_class) GETSTRUCT((HeapTuple) linitial(rows)) : NULL;
}

static Form_pg_class
latest_class_row(Oid relid, CommandId command)
{
	Snapshot latest = bloomx_latest_snapshot();
	Form_pg_class row = class_row_for(relid, latest, command);

	UnregisterSnapshot(latest);
	return row;
}

/*
 * Our own rewrite hides all rows from our earlier commands, under any snapshot.  Unlike
 * TRUNCATE, after which the filter is indeed empty, it makes a new TOAST table.
 */
static void
check_not_rewritten_later(const BloomxTable *table, const BloomxHead *head)
{
	CommandId command = table->snapshot->curcid;

	if (head->has_metadata || command == GetCurrentCommandId(false))
		return;

	Form_pg_class then = latest_class_row(table->relid, command);

	if (then && then->reltoastrelid != table->relation->rd_rel->reltoastrelid)
		bloomx_report_own_change(table->relid, "The transaction has rewritten it.");
}

/*
 * TRUNCATE, a rewrite and pg_repack give the table another file, in which an older
 * snapshot finds no rows or only some.  Metadata that another transaction wrote there
 * shows that the snapshot is not older.  So does copied metadata if the TOAST table is
 * still the same, since only VACUUM FULL keeps both that and the rows.
 *
 * Our own commands are left out on both sides.  Any of them that changes the row in
 * pg_class takes over what others have done to it, and would hide that.
 */
static bool
sees_present_file(const BloomxTable *table, const BloomxHead *head)
{
	bool is_by_other =
		head->has_metadata && !TransactionIdIsCurrentTransactionId(head->writer);

	if (is_by_other && !head->is_copied)
		return true;

	Form_pg_class now = bloomx_is_changed_by_us(RELOID, table->relid)
							? latest_class_row(table->relid, FirstCommandId)
							: table->relation->rd_rel;
	Form_pg_class then = class_row_for(table->relid, table->snapshot, FirstCommandId);

	/*
	 * Unless we have made it, a table that is newer than the snapshot may have tracked rows
	 * that this sees.
	 */
	if (now == NULL || then == NULL)
		return now == NULL;
	return is_by_other ? then->reltoastrelid == now->reltoastrelid
					   : then->relfilenode == now->relfilenode;
}

/*
 * Our own fold or rebuild built on the latest rows, and an older snapshot would see both
 * those and the ones that they replaced.  REPEATABLE READ writes them only where its
 * snapshot sees the same, or after a TRUNCATE of the source.
 */
static bool
sees_own_metadata(const BloomxHandle *handle, const BloomxHead *head)
{
	return head->has_metadata && TransactionIdIsCurrentTransactionId(head->writer) &&
		   (!IsolationUsesXactSnapshot() ||
			handle->emptied_in != InvalidSubTransactionId);
}

/*
 * Opens the table under a snapshot, or under the latest as of a command, and reads the
 * head.  The changes are noted first, so that one which this misses is sure to be noticed.
 */
static void
open_and_read(BloomxHandle *handle, BloomxView *view, BloomxTable *table,
			  Snapshot snapshot, CommandId command)
{
	bool is_for_claims = view == &handle->latest_view;

	if (handle->truncations > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("filter table \"%s\" cannot be used while its source is being truncated",
					   get_rel_name(handle->relid)),
				errhint(
					"Use it after the TRUNCATE, and not from a trigger of another table in it."));
	view->is_valid = false;
	view->is_latest = snapshot == NULL;
	view->is_behind = false;
	view->generation = handle->description.generation;
	view->own_writes = bloomx_own_writes.count;
	view->change_number = bloomx_change_number();
	for (int kind = 0; kind < BLOOMX_CHANGES; kind++)
		view->changes[kind] = bloomx_changes_to(handle->relid, kind);
	view->goes_by_marks = !view->is_latest && !RecoveryInProgress();
	handle->has_looked_up = true;
	bloomx_table_open(table, handle->relid, AccessShareLock, snapshot);
	if (view->is_latest)
		table->snapshot->curcid = command;
	bloomx_read_contents(&view->contents,
						 &(is_for_claims ? &handle->snapshot_view : &handle->latest_view)
							  ->contents,
						 table,
						 is_for_claims ? BLOOMX_ALL_UNSEEN_RUNS : BLOOMX_SOME_UNSEEN_RUNS,
						 handle->description.is_guarded, handle->description.memory);
}

/* Reads a view for the snapshot, or for a later one if need be.  Leaves the table open. */
static void
read_into(BloomxHandle *handle, BloomxView *view, BloomxTable *table, Snapshot snapshot,
		  CommandId command)
{
	const BloomxHead *head = &view->contents.head;
	BloomxCurrency currency = BLOOMX_NOT_FOR_SNAPSHOT;

	for (;; snapshot = NULL)
	{
		CHECK_FOR_INTERRUPTS();
		open_and_read(handle, view, table, snapshot, command);
		check_not_rewritten_later(table, head);

		bool needs_latest = snapshot && sees_own_metadata(handle, head);

		if (!needs_latest && (snapshot == NULL || sees_present_file(table, head)))
			currency = bloomx_check_current(&handle->description, table, &view->contents,
											snapshot == NULL);
		if (currency != BLOOMX_NOT_FOR_SNAPSHOT)
			break;
		if (snapshot && !needs_latest && IsolationUsesXactSnapshot())
			bloomx_report_concurrent_change(handle->relid);
		bloomx_table_close(table);
	}
	view->knows_writes =
		handle->description.is_guarded && currency == BLOOMX_FOR_SNAPSHOT;
	view->is_settled = view->knows_writes && head->has_metadata && !head->is_copied &&
					   head->is_free && head->unseen_writers == NIL &&
					   !(view->contents.borrows && head->log.is_losing_run);

	/* An old snapshot may see a partition whose leaving we have already been told of. */
	view->goes_by_marks &=
		view->is_settled && !head->log.has_more_unseen &&
		(view->contents.live.set == NULL ||
		 (handle->description.is_current &&
		  view->contents.live.version == handle->description.live.version));
	view->command = equivalent_command(view, command);
	if (head->log.unseen != NIL)
		view->read_at = ReadNextFullTransactionId();
	view->is_valid = true;
}

/* Reads a view anew, for the caller's snapshot. */
void
bloomx_read_view(BloomxHandle *handle, BloomxView *view, Snapshot snapshot)
{
	bool is_for_claims = view == &handle->latest_view;
	BloomxTable table;

	read_into(handle, view, &table, is_for_claims ? NULL : snapshot,
			  is_for_claims ? GetCurrentCommandId(false) : snapshot->curcid);
	bloomx_table_close(&table);
	view->is_valid = false;
	bloomx_identify_snapshot(&view->snapshot_id, snapshot, handle->description.memory);
	view->is_valid = true;
}

/*
 * Lets the snapshot view serve a later snapshot without being read again.  That was taken
 * before the counts are compared, and writers count and mark before they commit.
 */
static bool
follow_snapshot(BloomxHandle *handle, BloomxView *view, Snapshot snapshot)
{
	if (!view->goes_by_marks || !marks_suffice(handle, view))
		return false;
	if (bloomx_is_same_snapshot(&view->snapshot_id, snapshot))
		return true;
	if (!bloomx_sees_as_much(snapshot, &view->snapshot_id))
		return false;
	view->is_behind |= has_changed(handle, view, BLOOMX_NEW_RUN) ||
					   view->contents.head.log.unseen != NIL;
	view->keys_behind = 0;
	view->is_valid = false;
	bloomx_identify_snapshot(&view->snapshot_id, snapshot, handle->description.memory);
	view->is_valid = true;
	return true;
}

/*
 * The table as the snapshot sees it, which must be active or registered while the view is
 * used.  The handle must have been opened for this call.
 */
BloomxView *
bloomx_snapshot_view(BloomxHandle *handle, Snapshot snapshot)
{
	BloomxView *view = &handle->snapshot_view;

	if (unlikely(!holds_for(handle, view, snapshot->curcid) ||
				 ((view->is_behind ||
				   !bloomx_is_same_snapshot(&view->snapshot_id, snapshot)) &&
				  !follow_snapshot(handle, view, snapshot))))
	{
		if (handle->read_newer_rows_in != InvalidSubTransactionId &&
			handle->emptied_in == InvalidSubTransactionId)
			bloomx_report_concurrent_change(handle->relid);
		bloomx_read_view(handle, view, snapshot);
	}
	if (handle->pending && !bloomx_pending_can_answer(handle->pending, snapshot->curcid))
		bloomx_report_own_change(
			handle->relid,
			"The keys that the transaction added before and after that have been written together.");
	view->snapshot = snapshot;
	return view;
}

/*
 * All that had committed when the view was read, and all our own rows.  A deleter who was
 * at work by then will count no further change.  So such a view lasts only for one
 * snapshot, which keeps VACUUM away.  Needs an active snapshot.
 */
BloomxView *
bloomx_latest_view(BloomxHandle *handle)
{
	BloomxView *view = &handle->latest_view;

	if (unlikely(!holds_for(handle, view, GetCurrentCommandId(false)) ||
				 !marks_suffice(handle, view) ||
				 (!view->is_settled &&
				  !bloomx_is_same_snapshot(&view->snapshot_id, GetActiveSnapshot()))))
		bloomx_read_view(handle, view, GetActiveSnapshot());
	return view;
}

/* Makes the snapshot view that of a new snapshot, which it registers and returns. */
Snapshot
bloomx_move_snapshot_view(BloomxHandle *handle, CommandId command)
{
	BloomxView *view = &handle->snapshot_view;
	BloomxTable table;

	read_into(handle, view, &table, NULL, command);
	view->is_valid = view->is_latest = false;
	view->snapshot = RegisterSnapshot(table.snapshot);
	bloomx_table_close(&table);
	return view->snapshot;
}

/*
 * Shows the visitor the runs, written by now, that the snapshot view does not see.  It
 * may be read again.
 */
void
bloomx_visit_unseen_runs(BloomxHandle *handle, BloomxUnseenVisitor visitor, void *arg)
{
	BloomxView *view = &handle->snapshot_view;
	const BloomxLog *log = &view->contents.head.log;
	BloomxTable table;

	if (view->is_behind || has_changed(handle, view, BLOOMX_NEW_RUN) ||
		has_changed(handle, view, BLOOMX_BULK_CHANGE))
		bloomx_read_view(handle, view, view->snapshot);
	foreach_ptr (const BloomxUnseenRun, run, log->has_more_unseen ? NIL : log->unseen)
		visitor(run, arg);
	if (!log->has_more_unseen)
		return;
	bloomx_table_open(&table, handle->relid, AccessShareLock, view->snapshot);
	bloomx_scan_unseen_runs(&table, visitor, arg);
	bloomx_table_close(&table);
}

/* A key that is held may have been written and committed, and be about to get its mark. */
static bool
are_unchanged(const BloomxHandle *handle, BloomxView *view, const uint64_t *hashes,
			  size_t count)
{
	bool is_unseen[MAX_KEYS_BEHIND];

	if ((view->keys_behind += count) > MAX_KEYS_BEHIND)
		return false;
	for (size_t i = 0; i < count; i++)
		if (bloomx_try_key(&(BloomxAttempt){.relid = handle->relid,
											.hash = hashes[i],
											.change_number = view->change_number}) !=
			BLOOMX_KEY_FREE)
			return false;
	bloomx_find_unseen(&view->contents, hashes, count, is_unseen);
	return memchr(is_unseen, true, count) == NULL;
}

/*
 * Reads the segments that the keys need.  Any snapshot that sees the view's metadata row
 * will do for that.  If the latest no longer does, the view is read again, and this
 * returns false.
 */
bool
bloomx_prepare_keys(BloomxHandle *handle, BloomxView *view, const uint64_t *hashes,
					size_t count)
{
	if (unlikely(view->is_behind) && !are_unchanged(handle, view, hashes, count))
		bloomx_read_view(handle, view, view->snapshot);
	if (likely(bloomx_has_segments(&view->contents, hashes, count)))
		return true;

	CommandId command = view == &handle->latest_view ? GetCurrentCommandId(false)
													 : view->snapshot->curcid;
	BloomxHead head = view->contents.head;
	BloomxTable table;

	bloomx_table_open(&table, handle->relid, AccessShareLock,
					  view->is_latest ? NULL : view->snapshot);
	if (view->is_latest)
	{
		table.snapshot->curcid = command;
		bloomx_read_head(&head, &table, BLOOMX_NO_LOG);
	}

	bool is_same = head.checksum == view->contents.head.checksum;

	if (!is_same)
	{
		bloomx_table_close(&table);
		read_into(handle, view, &table, NULL, command);
	}
	bloomx_read_segments(&view->contents, &table, hashes, count);
	bloomx_table_close(&table);
	return is_same;
}

/* Adds to sums[i] the count that the view's rows have for hashes[i], which is prepared. */
void
bloomx_add_view_counts(BloomxHandle *handle, BloomxView *view, const uint64_t *hashes,
					   size_t count, BloomxPrecision precision, int64 *sums)
{
	uint64 before = bloomx_probes_in_place;

	bloomx_add_stored_counts(&view->contents, hashes, count, precision, sums);

	/* A key can need storage for several runs, so in a batch this may count some too many. */
	size_t in_place = Min(count, bloomx_probes_in_place - before);

	handle->counts[BLOOMX_COUNT_IN_PLACE] += (int64) in_place;
	handle->counts[BLOOMX_COUNT_FROM_COPY] += (int64) (count - in_place);
}
