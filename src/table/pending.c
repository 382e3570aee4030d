/*
 * pending.c
 *	  A transaction's changes to one filter table that are not yet written.
 *
 * They behave as the transaction's own rows would: a later command sees them, and a
 * rollback to a savepoint drops them.  They are a list in the order of their making,
 * so a rollback cuts off its end.  The index is brought up to date only when a key is
 * looked for, which a plain insert into a tracked table never does.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "core/host.h"
#include "table/pending.h"

#define FIRST_CAPACITY 16
#define MAX_ENTRIES (1U << 30)
#define MAX_OLD_READERS 8

typedef struct Entry
{
	uint64 hash;
	CommandId command;
	uint32 previous : 30; /* the number of the key's entry before this one, once indexed */
	uint32 change : 2;
} Entry;

/* The first entry that belongs to a subtransaction, or to those that it has started. */
typedef struct Mark
{
	SubTransactionId subtransaction;
	uint32 start;
} Mark;

/* Commands after `first`, up to `last`, whose keys were written as those of `first`. */
typedef struct Blur
{
	CommandId first;
	CommandId last;
} Blur;

struct BloomxPending
{
	Entry *entries; /* numbered from 1, so that 0 can mean none */
	uint32 count;
	uint32 capacity;
	bool only_adds;

	uint32 *index; /* open addressing; each key's newest entry */
	uint32 index_size;
	uint32 indexed;

	List *marks;
	List *blurs;
	SubTransactionId last_subtransaction; /* of the last mark */

	/* Commands whose snapshots were seen in use after a later command had begun. */
	CommandId old_readers[MAX_OLD_READERS];
	uint32 old_reader_count;
};

/* Lasts until the transaction ends. */
BloomxPending *
bloomx_pending_create(void)
{
	BloomxPending *pending =
		MemoryContextAllocZero(TopTransactionContext, sizeof(BloomxPending));

	pending->capacity = FIRST_CAPACITY;
	pending->entries =
		MemoryContextAlloc(TopTransactionContext, FIRST_CAPACITY * sizeof(Entry));
	pending->only_adds = true;
	return pending;
}

size_t
bloomx_pending_count(const BloomxPending *pending)
{
	return pending->count;
}

/* True only if no change removes or voids a key. */
bool
bloomx_pending_only_adds(const BloomxPending *pending)
{
	return pending->only_adds;
}

static List *
append_copy(List *list, const void *item, size_t size)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	list = lappend(list, memcpy(palloc(size), item, size));
	MemoryContextSwitchTo(caller);
	return list;
}

static void
append_entry(BloomxPending *pending, Entry entry)
{
	SubTransactionId current = GetCurrentSubTransactionId();

	if (unlikely(current > pending->last_subtransaction))
	{
		pending->marks = append_copy(pending->marks, &(Mark){current, pending->count + 1},
									 sizeof(Mark));
		pending->last_subtransaction = current;
	}
	if (unlikely(pending->count + 1 == pending->capacity))
	{
		if (pending->capacity == MAX_ENTRIES)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("too many changes to a filter table in one transaction"),
					errhint("Commit more often, or use fewer subtransactions."));
		pending->entries =
			repalloc_huge(pending->entries, 2 * sizeof(Entry) * pending->capacity);
		pending->capacity *= 2;
	}
	pending->entries[++pending->count] = entry;
	pending->only_adds &= entry.change == BLOOMX_ADDED;
}

/* Records a change by the current command. */
void
bloomx_pending_add(BloomxPending *pending, uint64_t hash, BloomxChange change)
{
	append_entry(pending, (Entry){.hash = hash,
								  .command = GetCurrentCommandId(true),
								  .change = change});
}

/* Undoes all changes so far, for when the table has been emptied. */
void
bloomx_pending_void(BloomxPending *pending)
{
	for (uint32 number = pending->count; number > 0; number--)
		if (pending->entries[number].change != BLOOMX_UNCHANGED)
			bloomx_pending_add(pending, pending->entries[number].hash, BLOOMX_UNCHANGED);
}

/* The cell that has the key, or the free one that would get it. */
static inline uint32 *
cell_for(const BloomxPending *pending, uint64 hash)
{
	uint32 mask = pending->index_size - 1;
	uint32 at = (uint32) hash & mask;

	while (pending->index[at] != 0 && pending->entries[pending->index[at]].hash != hash)
		at = (at + 1) & mask;
	return &pending->index[at];
}

static void
update_index(BloomxPending *pending)
{
	if (pending->index_size < 4 * (size_t) pending->count &&
		pending->index_size < PG_INT32_MAX)
	{
		uint32 size = Min(pending->capacity, MAX_ENTRIES / 2) * 4;
		uint32 *index =
			MemoryContextAllocExtended(TopTransactionContext, size * sizeof(uint32),
									   MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);

		if (pending->index)
			pfree(pending->index);
		pending->index = index;
		pending->index_size = size;
		pending->indexed = 0;
	}
	while (pending->indexed < pending->count)
	{
		Entry *entry = &pending->entries[++pending->indexed];
		uint32 *cell = cell_for(pending, entry->hash);

		entry->previous = *cell;
		*cell = pending->indexed;
	}
}

/* Prepares for a search that is to come soon. */
void
bloomx_pending_prefetch(const BloomxPending *pending, uint64_t hash)
{
	if (pending->index)
		__builtin_prefetch(&pending->index[(uint32) hash & (pending->index_size - 1)]);
}

/* The last change to the key by a command before `reader`. */
BloomxChange
bloomx_pending_find(BloomxPending *pending, uint64_t hash, CommandId reader)
{
	if (pending->count == 0 || pending->entries[1].command >= reader)
		return BLOOMX_UNCHANGED;
	if (pending->indexed < pending->count)
		update_index(pending);

	uint32 number = *cell_for(pending, hash);

	while (number != 0 && pending->entries[number].command >= reader)
		number = pending->entries[number].previous;
	return number != 0 ? pending->entries[number].change : BLOOMX_UNCHANGED;
}

static bool
is_old_reader_between(const BloomxPending *pending, CommandId after, CommandId up_to)
{
	for (uint32 i = 0; i < Min(pending->old_reader_count, MAX_OLD_READERS); i++)
		if (pending->old_readers[i] > after && pending->old_readers[i] <= up_to)
			return true;
	return false;
}

static void
note_old_reader(BloomxPending *pending, CommandId reader)
{
	if (reader > 0 && !is_old_reader_between(pending, reader - 1, reader))
		pending->old_readers[pending->old_reader_count++ % MAX_OLD_READERS] = reader;
}

/*
 * Call before probing for a snapshot of that command.  False if the keys of commands
 * before and after it have been written together.  That is avoided for the snapshots
 * that are known to be in use, which leaves a cursor that was not yet fetched from.
 */
bool
bloomx_pending_can_answer(BloomxPending *pending, CommandId reader)
{
	ListCell *cell;

	if (reader < GetCurrentCommandId(false))
		note_old_reader(pending, reader);
	foreach (cell, pending->blurs)
		if (reader > ((Blur *) lfirst(cell))->first &&
			reader <= ((Blur *) lfirst(cell))->last)
			return false;
	return true;
}

/* The first entry that a rollback of the subtransaction would drop. */
static uint32
start_of(const BloomxPending *pending, SubTransactionId subtransaction)
{
	uint32 start = pending->count + 1;

	for (int i = list_length(pending->marks) - 1; i >= 0; i--)
	{
		const Mark *mark = list_nth(pending->marks, i);

		if (mark->subtransaction < subtransaction)
			break;
		start = mark->start;
	}
	return start;
}

/* The outcome of the entries from `start` up to `end`. */
static BloomxBatch *
make_batch(BloomxPending *pending, uint32 start, uint32 end)
{
	BloomxBatch *batch = palloc(sizeof(BloomxBatch));
	size_t size = (end - start) * sizeof(uint64);

	*batch =
		(BloomxBatch){.command = start < end ? pending->entries[start].command
											 : InvalidCommandId,
					  .added = bloomx_host_alloc(size),
					  .removed = pending->only_adds ? NULL : bloomx_host_alloc(size)};
	for (uint32 number = start; number < end; number++)
	{
		const Entry *entry = &pending->entries[number];
		uint32 last = pending->only_adds ? number : *cell_for(pending, entry->hash);

		/* A change that was voided must not reach the emptied table in an earlier batch. */
		while (last >= end && pending->entries[last].change != BLOOMX_UNCHANGED)
			last = pending->entries[last].previous;
		if (last == number && entry->change == BLOOMX_ADDED)
			batch->added[batch->added_count++] = entry->hash;
		else if (last == number && batch->removed && entry->change == BLOOMX_REMOVED)
			batch->removed[batch->removed_count++] = entry->hash;
	}
	return batch;
}

/* The outcome of all the changes by commands before `reader`. */
BloomxBatch *
bloomx_pending_before(BloomxPending *pending, CommandId reader)
{
	uint32 end = 1;

	while (end <= pending->count && pending->entries[end].command < reader)
		end++;
	if (!pending->only_adds)
		update_index(pending);
	return make_batch(pending, 1, end);
}

/*
 * The current subtransaction's changes, as a list of BloomxBatch.  Unless this is the
 * transaction's last write, a batch ends wherever a snapshot in use would tell the
 * changes before from those after.
 */
List *
bloomx_pending_batches(BloomxPending *pending, bool is_last)
{
	const Entry *entries = pending->entries;
	uint32 start = start_of(pending, GetCurrentSubTransactionId());
	List *batches = NIL;

	if (!pending->only_adds)
		update_index(pending);
	if (ActiveSnapshotSet())
		note_old_reader(pending, GetActiveSnapshot()->curcid);
	for (uint32 end = start + 1; start <= pending->count; end++)
	{
		if (end <= pending->count &&
			(is_last || entries[end].command == entries[end - 1].command ||
			 !is_old_reader_between(pending, entries[end - 1].command,
									entries[end].command)))
			continue;
		batches = lappend(batches, make_batch(pending, start, end));
		if (entries[end - 1].command > entries[start].command)
			pending->blurs =
				append_copy(pending->blurs,
							&(Blur){entries[start].command, entries[end - 1].command},
							sizeof(Blur));
		start = end;
	}
	return batches;
}

/* Keys leave the index in the reverse of the order in which they came, which restores it.
 */
void
bloomx_pending_roll_back(BloomxPending *pending, SubTransactionId aborted)
{
	pending->count = start_of(pending, aborted) - 1;
	if (pending->count == 0 && pending->indexed > pending->index_size / 64)
	{
		memset(pending->index, 0, pending->index_size * sizeof(uint32));
		pending->indexed = 0;
	}
	for (; pending->indexed > pending->count; pending->indexed--)
	{
		const Entry *entry = &pending->entries[pending->indexed];

		*cell_for(pending, entry->hash) = entry->previous;
	}
	while (pending->marks != NIL &&
		   ((Mark *) llast(pending->marks))->subtransaction >= aborted)
	{
		pfree(llast(pending->marks));
		pending->marks = list_delete_last(pending->marks);
	}
	pending->last_subtransaction = pending->marks != NIL
									   ? ((Mark *) llast(pending->marks))->subtransaction
									   : InvalidSubTransactionId;
	pending->only_adds |= pending->count == 0;
}

/*
 * Drops what bloomx_pending_batches() gave, once it is written.  A change stays if it
 * overrides one of an enclosing subtransaction, which is still only here.
 */
void
bloomx_pending_drop_written(BloomxPending *pending)
{
	uint32 start = start_of(pending, GetCurrentSubTransactionId());
	uint32 end = pending->count + 1;
	bool may_override = start > 1 && !pending->only_adds;

	bloomx_pending_roll_back(pending, GetCurrentSubTransactionId());
	if (!may_override)
		return;
	update_index(pending);

	/* Entries are appended at or before the place that they are read from. */
	for (uint32 number = start; number < end; number++)
		if (*cell_for(pending, pending->entries[number].hash) != 0)
			append_entry(pending, pending->entries[number]);
}
