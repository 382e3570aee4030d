/*
 * serializable.c
 *	  Telling SERIALIZABLE which transactions' answers and changes conflict.
 *
 * Everybody reads and writes the same few rows, so predicate locks on those would make
 * all transactions conflict.  Instead an answer locks a page that does not exist, chosen
 * by the key, and a change checks the page of the answer that it would overturn.  The
 * server turns many page locks into one on the table, which is safe.
 *
 * A reader locks first and then looks for rows that it cannot see.  A writer writes its
 * rows first and then looks for locks.  So at least one of the two notices the other.
 */
#include "postgres.h"

#include "access/subtrans.h"
#include "access/table.h"
#include "access/xact.h"
#include "storage/predicate.h"

#include "table/serializable.h"

#define FIRST_ABSENT_PAGE 0x80000000U
#define ABSENT_PAGES 0x40000000U
#define FIRST_PRESENT_PAGE (FIRST_ABSENT_PAGE + ABSENT_PAGES)

/* Too few to become a lock on the table, which would conflict with every add. */
#define PRESENT_PAGES 16

/* The server by default turns half as many page locks into one on the table. */
#define MAX_SINGLE_ANSWERS 64

static BlockNumber
page_of_answer(uint64 hash, bool found)
{
	return found ? FIRST_PRESENT_PAGE + hash % PRESENT_PAGES
				 : FIRST_ABSENT_PAGE + hash % ABSENT_PAGES;
}

/*
 * Records that the transaction depends on these answers.  Past a few of one kind it
 * depends on all of that kind, and later ones cost nothing.  Returns true if the caller
 * must go on to bloomx_check_unseen_writes().
 */
bool
bloomx_lock_answers(BloomxLockedAnswers *locked, const BloomxHandle *handle,
					Snapshot snapshot, const uint64_t *hashes, size_t count,
					const bool *found)
{
	size_t answers[2] = {0, 0};
	bool is_needed = false;

	for (size_t i = 0; i < count; i++)
		answers[found[i]]++;
	for (int kind = 0; kind <= 1; kind++)
	{
		bool is_new =
			answers[kind] > 0 &&
			Max(handle->answers[kind], handle->answers[false]) <= MAX_SINGLE_ANSWERS;

		locked->checks_all[kind] =
			is_new && handle->answers[kind] + answers[kind] > MAX_SINGLE_ANSWERS;
		locked->checks_keys[kind] = is_new && !locked->checks_all[kind];
		is_needed |= is_new;
	}
	if (!is_needed)
		return false;

	Relation relation = table_open(handle->relid, NoLock);

	if (locked->checks_all[false])
		PredicateLockRelation(relation, snapshot);
	for (uint64 page = 0; locked->checks_all[true] && page < PRESENT_PAGES; page++)
		PredicateLockPage(relation, page_of_answer(page, true), snapshot);
	for (size_t i = 0; i < count; i++)
		if (locked->checks_keys[found[i]])
			PredicateLockPage(relation, page_of_answer(hashes[i], found[i]), snapshot);
	table_close(relation, NoLock);
	return true;
}

static void
note_conflict(Relation relation, TransactionId writer, Snapshot snapshot)
{
	if (CheckForSerializableConflictOutNeeded(relation, snapshot))
		CheckForSerializableConflictOut(relation, SubTransGetTopmostTransaction(writer),
										snapshot);
}

static bool
overturns(const BloomxLockedAnswers *locked, const BloomxView *view,
		  const BloomxForeignRun *run, const uint64_t *hashes, size_t count,
		  const bool *found)
{
	bool is_changed[BLOOMX_VIEW_STEP];
	int64 changes[BLOOMX_VIEW_STEP];

	if (locked->checks_all[false] ||
		(locked->checks_all[true] && bloomx_may_subtract(run)))
		return true;
	if (!locked->checks_keys[false] && !bloomx_may_subtract(run))
		return false;
	bloomx_probe_foreign(run, &view->head.layout, hashes, count, is_changed, changes);
	for (size_t i = 0; i < count; i++)
		if (found[i] ? changes[i] < 0 : changes[i] > 0)
			return true;
	return false;
}

/* The view must have been read, with its foreign runs, after the answers were locked. */
void
bloomx_check_unseen_writes(const BloomxLockedAnswers *locked, BloomxHandle *handle,
						   const BloomxView *view, const uint64_t *hashes, size_t count,
						   const bool *found)
{
	Relation relation = table_open(view->relid, NoLock);
	ListCell *cell;

	/* New metadata or stamps may stand for a load, or a partition that came or went. */
	foreach (cell, view->head.foreign_writers)
		note_conflict(relation, lfirst_oid(cell), view->snapshot);
	foreach (cell, view->head.log.foreign)
		if (overturns(locked, view, lfirst(cell), hashes, count, found))
			note_conflict(relation, ((BloomxForeignRun *) lfirst(cell))->writer,
						  view->snapshot);
	table_close(relation, NoLock);
	for (size_t i = 0; i < count; i++)
		handle->answers[found[i]]++;
}

/*
 * Call once counts of hashes have been written and announced; with NULL, after any
 * change.
 */
void
bloomx_check_readers(const BloomxTable *table, const BloomxCounts *changes)
{
	if (!IsolationIsSerializable())
		return;
	if (changes == NULL)
		CheckTableForSerializableConflictIn(table->relation);
	for (size_t i = 0; changes && i < changes->size; i++)
		if (bloomx_tally_at(changes, i).count != 0)
			CheckForSerializableConflictIn(table->relation, NULL,
										   page_of_answer(changes->hashes[i],
														  bloomx_tally_at(changes, i)
																  .count < 0));
}

/* Call after waiting for a key.  The rival's commit may have made this transaction fail. */
void
bloomx_check_not_doomed(Oid relid)
{
	if (!IsolationIsSerializable())
		return;

	Relation relation = table_open(relid, NoLock);

	CheckForSerializableConflictIn(relation, NULL, InvalidBlockNumber);
	table_close(relation, NoLock);
}
