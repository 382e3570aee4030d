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

#include "xact/view.h"

#define FIRST_ABSENT_PAGE 0x80000000U
#define ABSENT_PAGES 0x40000000U
#define FIRST_PRESENT_PAGE (FIRST_ABSENT_PAGE + ABSENT_PAGES)

/* Too few to become a lock on the table, which would conflict with every add. */
#define PRESENT_PAGES 16

/* The server by default turns half as many page locks into one on the table. */
#define MAX_SINGLE_ANSWERS 64

/* For the absent and for the present keys among some answers. */
typedef enum Dependence
{
	ON_NOTHING_NEW,
	ON_THESE_KEYS,
	ON_ALL_KEYS
} Dependence;

static BlockNumber
page_of_answer(uint64 hash, bool found)
{
	return found ? FIRST_PRESENT_PAGE + hash % PRESENT_PAGES
				 : FIRST_ABSENT_PAGE + hash % ABSENT_PAGES;
}

static void
note_conflict(Relation relation, TransactionId writer, Snapshot snapshot)
{
	if (CheckForSerializableConflictOutNeeded(relation, snapshot))
		CheckForSerializableConflictOut(relation, SubTransGetTopmostTransaction(writer),
										snapshot);
}

/* Some answers that have been given, and what is new about them. */
typedef struct Answers
{
	const BloomxView *view;
	Relation relation;
	Dependence on[2];
	const uint64_t *hashes;
	size_t count;
	const int64 *sums;
} Answers;

static bool
overturns(const BloomxUnseenRun *run, const Answers *answers)
{
	const Dependence *on = answers->on;
	bool is_changed[BLOOMX_PROBE_STEP];
	BloomxKeyChange changes[BLOOMX_PROBE_STEP];

	if (on[false] == ON_ALL_KEYS || (on[true] == ON_ALL_KEYS && bloomx_may_subtract(run)))
		return true;
	if (on[false] == ON_NOTHING_NEW && !bloomx_may_subtract(run))
		return false;
	bloomx_probe_unseen(run, &answers->view->contents.head.layout, answers->hashes,
						answers->count, is_changed, changes);
	for (size_t i = 0; i < answers->count; i++)
		if (answers->sums[i] > 0 ? changes[i].subtracts : changes[i].adds)
			return true;
	return false;
}

static void
note_if_overturned(const BloomxUnseenRun *run, void *arg)
{
	const Answers *answers = arg;

	if (overturns(run, answers))
		note_conflict(answers->relation, run->writer, answers->view->snapshot);
}

/*
 * Records that the transaction depends on at most BLOOMX_PROBE_STEP answers of the
 * snapshot view, which may then be read again.  Past a few answers of one kind it depends
 * on all of that kind, and later ones cost nothing.
 */
void
bloomx_depend_on_answers(BloomxHandle *handle, const uint64_t *hashes, size_t count,
						 const int64 *sums)
{
	const BloomxHead *head = &handle->snapshot_view.contents.head;
	Snapshot snapshot = handle->snapshot_view.snapshot;
	size_t answers[2] = {0, 0};
	Dependence on[2];

	for (size_t i = 0; i < count; i++)
		answers[sums[i] > 0]++;

	/* A snapshot that is far behind goes through the log once, and not for each answer. */
	if (head->log.has_more_unseen)
		answers[false] += MAX_SINGLE_ANSWERS + 1;
	for (int kind = 0; kind <= 1; kind++)
		on[kind] = answers[kind] == 0 || Max(handle->answers[kind],
											 handle->answers[false]) > MAX_SINGLE_ANSWERS
					   ? ON_NOTHING_NEW
				   : handle->answers[kind] + answers[kind] > MAX_SINGLE_ANSWERS
					   ? ON_ALL_KEYS
					   : ON_THESE_KEYS;
	if (on[false] == ON_NOTHING_NEW && on[true] == ON_NOTHING_NEW)
		return;

	Relation relation = table_open(handle->relid, NoLock);

	if (on[false] == ON_ALL_KEYS)
		PredicateLockRelation(relation, snapshot);
	for (uint64 page = 0; on[true] == ON_ALL_KEYS && page < PRESENT_PAGES; page++)
		PredicateLockPage(relation, page_of_answer(page, true), snapshot);
	for (size_t i = 0; i < count; i++)
		if (on[sums[i] > 0] == ON_THESE_KEYS)
			PredicateLockPage(relation, page_of_answer(hashes[i], sums[i] > 0), snapshot);
	bloomx_visit_unseen_runs(handle, note_if_overturned,
							 &(Answers){&handle->snapshot_view,
										relation,
										{on[false], on[true]},
										hashes,
										count,
										sums});

	/* New metadata or stamps may stand for a load, or a partition that came or went. */
	foreach_oid (writer, head->unseen_writers)
		note_conflict(relation, writer, snapshot);
	table_close(relation, NoLock);
	handle->answers[false] += answers[false];
	handle->answers[true] += answers[true];
}

/* Call once a run of these hashes has been written and counted; with NULL, any change. */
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

/* Call after waiting for a key.  The other's commit may have made this transaction fail. */
void
bloomx_check_not_doomed(Oid relid)
{
	if (!IsolationIsSerializable())
		return;

	Relation relation = table_open(relid, NoLock);

	CheckForSerializableConflictIn(relation, NULL, InvalidBlockNumber);
	table_close(relation, NoLock);
}
