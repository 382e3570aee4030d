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

static BlockNumber
page_of_answer(uint64 hash, bool found)
{
	return found ? FIRST_PRESENT_PAGE + hash % PRESENT_PAGES
				 : FIRST_ABSENT_PAGE + hash % ABSENT_PAGES;
}

/* Records that the transaction depends on these answers. */
void
bloomx_lock_answers(Oid relid, Snapshot snapshot, const uint64_t *hashes, size_t count,
					const bool *found)
{
	Relation relation = table_open(relid, NoLock);

	for (size_t i = 0; i < count; i++)
		PredicateLockPage(relation, page_of_answer(hashes[i], found[i]), snapshot);
	table_close(relation, NoLock);
}

static void
note_conflict(Relation relation, TransactionId writer, Snapshot snapshot)
{
	if (CheckForSerializableConflictOutNeeded(relation, snapshot))
		CheckForSerializableConflictOut(relation, SubTransGetTopmostTransaction(writer),
										snapshot);
}

/* The view must have been read, with its foreign runs, after the answers were locked. */
void
bloomx_check_unseen_writes(const BloomxView *view, const uint64_t *hashes, size_t count,
						   const bool *found)
{
	Relation relation = table_open(view->relid, NoLock);
	bool is_changed[BLOOMX_VIEW_STEP];
	int64 changes[BLOOMX_VIEW_STEP];
	ListCell *cell;

	/* New metadata or stamps may stand for a load, or a partition that came or went. */
	foreach (cell, view->head.foreign_writers)
		note_conflict(relation, lfirst_oid(cell), view->snapshot);
	for (int number = 0; number < view->head.log.foreign.count; number++)
	{
		const BloomxRun *run = &view->head.log.foreign.items[number];
		size_t i = 0;

		bloomx_view_probe_foreign(view, run, hashes, count, is_changed, changes);
		while (i < count && !(found[i] ? changes[i] < 0 : changes[i] > 0))
			i++;
		if (i < count)
			note_conflict(relation, run->writer, view->snapshot);
	}
	table_close(relation, NoLock);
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
