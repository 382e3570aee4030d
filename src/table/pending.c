/*
 * pending.c
 *	  A transaction's changes to one filter table that are not yet written.
 *
 * They behave as the transaction's own rows would: a later command sees them, and a
 * rollback to a savepoint drops them.  They are a list in the order of their making, so a
 * rollback cuts off its end.  The index is brought up to date only when a key is looked
 * for, which a plain insert into a tracked table never does.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/int.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "table/pending.h"
#include "table/written_claims.h"

#define FIRST_CAPACITY 16
#define MAX_ENTRIES (1U << 30)
#define MAX_OLD_READERS 8

typedef struct Entry
{
	uint64 hash;
	union
	{
		uint64 partition;
		BloomxScope scope; /* of a claim */
	};
	CommandId command;
	int32 count; /* 0 in a claim */
} Entry;

/* What the index knows of an entry.  A search passes one entry for each command. */
typedef struct Links
{
	uint32 previous;        /* the key's entry before this one */
	uint32 earlier_command; /* the key's last entry by an earlier command */
	int64 sum;              /* of the key's live counts, up to this one */
} Links;

/* An entry's number, as of some subtransaction. */
typedef struct Mark
{
	SubTransactionId subtransaction;
	uint32 start;
} Mark;

/* Snapshots of commands after `first`, up to `last`, can no longer be answered. */
typedef struct CommandSpan
{
	CommandId first;
	CommandId last;
} CommandSpan;

struct BloomxPending
{
	Entry *entries; /* numbered from 1, so that 0 can mean none */
	uint32 count;
	uint32 capacity;

	uint32 *index; /* open addressing; each key's newest entry */
	Links *links;
	uint32 index_size;
	uint32 indexed;
	uint64 live_version; /* for which the sums hold */

	List *marks; /* the first entry of each subtransaction, with those that it started */
	SubTransactionId last_subtransaction; /* of the last mark */
	List *
		voidings; /* marks of the first entry in force after each emptying of the table */
	List *spans;

	bool has_claims;
	BloomxWrittenClaims written_claims;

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
	return pending;
}

size_t
bloomx_pending_count(const BloomxPending *pending)
{
	return pending->count;
}

/* Is there an entry by that command or a later one, even if it is out of force? */
bool
bloomx_pending_has_entry_since(const BloomxPending *pending, CommandId command)
{
	return pending->count > 0 && pending->entries[pending->count].command >= command;
}

static List *
append_copy(List *list, const void *item, size_t size)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	list = lappend(list, memcpy(palloc(size), item, size));
	MemoryContextSwitchTo(caller);
	return list;
}

static inline uint32
first_in_force(const BloomxPending *pending)
{
	return pending->voidings != NIL ? ((Mark *) llast(pending->voidings))->start : 1;
}

static inline void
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
}

/* Can the last entry be changed?  No rollback or search must be able to tell. */
static inline bool
last_is_open(const BloomxPending *pending)
{
	return pending->count > pending->indexed &&
		   pending->count >= first_in_force(pending) &&
		   GetCurrentSubTransactionId() <= pending->last_subtransaction;
}

/*
 * Records a change by the current command, which uses up any claim on the key.  A row
 * mostly follows its claim at once, and then takes over its entry.
 */
void
bloomx_pending_add(BloomxPending *pending, uint64_t hash, uint64 partition, int32 count)
{
	Entry entry = {.hash = hash,
				   .partition = partition,
				   .command = GetCurrentCommandId(true),
				   .count = count};
	Entry *last = &pending->entries[pending->count];
	bool follows = pending->count > 0 && last->hash == hash && last_is_open(pending);

	Assert(count != 0);
	if (unlikely(pending->written_claims.table))
		bloomx_use_claim(&pending->written_claims, hash);
	if (follows && (last->count == 0 ||
					(last->partition == partition && last->command == entry.command &&
					 (last->count > 0) == (count > 0) &&
					 !pg_add_s32_overflow(last->count, count, &entry.count))))
		*last = entry;
	else
	{
		entry.count = count;
		append_entry(pending, entry);
	}
}

/* Records a claim that changes no count. */
void
bloomx_pending_claim(BloomxPending *pending, uint64_t hash, BloomxScope scope)
{
	append_entry(pending, (Entry){.hash = hash,
								  .scope = scope,
								  .command = GetCurrentCommandId(true)});
	pending->has_claims = true;
}

static void
clear_index(BloomxPending *pending)
{
	if (pending->indexed > 0)
		memset(pending->index, 0, pending->index_size * sizeof(uint32));
	pending->indexed = 0;
}

/* Takes the counts so far out of force, for when the table's rows have been replaced. */
void
bloomx_pending_void(BloomxPending *pending)
{
	if (pending->count < first_in_force(pending))
		return;
	pending->spans = append_copy(pending->spans,
								 &(CommandSpan){pending->entries[1].command,
												GetCurrentCommandId(true)},
								 sizeof(CommandSpan));
	pending->voidings =
		append_copy(pending->voidings,
					&(Mark){GetCurrentSubTransactionId(), pending->count + 1},
					sizeof(Mark));
	clear_index(pending);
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
enlarge_index(BloomxPending *pending)
{
	uint32 size = Min(pending->capacity, MAX_ENTRIES / 2) * 4;

	if (pending->index)
		pfree(pending->index);
	if (pending->links)
		pfree(pending->links);
	pending->index = NULL;
	pending->links = NULL;
	pending->index_size = pending->indexed = 0;
	pending->links =
		MemoryContextAllocHuge(TopTransactionContext, (size_t) size / 2 * sizeof(Links));
	pending->index =
		MemoryContextAllocExtended(TopTransactionContext, size * sizeof(uint32),
								   MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	pending->index_size = size;
	pending->links[0] = (Links){0};
}

static void
update_index(BloomxPending *pending, const BloomxLiveness *live)
{
	uint32 first = first_in_force(pending);

	if (pending->index_size < 4 * (size_t) pending->count &&
		pending->index_size < PG_INT32_MAX)
		enlarge_index(pending);
	if (pending->live_version != live->version)
		clear_index(pending);
	pending->live_version = live->version;
	while (pending->indexed < pending->count)
	{
		uint32 number = ++pending->indexed;
		const Entry *entry = &pending->entries[number];
		uint32 *cell = cell_for(pending, entry->hash);
		const Links *before = &pending->links[*cell];
		bool counts = number >= first && entry->count != 0 &&
					  (live->set == NULL || bloomx_is_live(live->set, entry->partition));

		pending->links[number] =
			(Links){.previous = *cell,
					.earlier_command =
						*cell != 0 && pending->entries[*cell].command == entry->command
							? before->earlier_command
							: *cell,
					.sum = before->sum + (counts ? entry->count : 0)};
		*cell = number;
	}
}

/* The number of the key's newest entry.  There must be some entry. */
static inline uint32
newest_entry(BloomxPending *pending, uint64 hash, const BloomxLiveness *live)
{
	if (pending->indexed < pending->count ||
		unlikely(pending->live_version != live->version))
		update_index(pending, live);
	return *cell_for(pending, hash);
}

/* Prepares for a search that is to come soon. */
void
bloomx_pending_prefetch(const BloomxPending *pending, uint64_t hash)
{
	if (pending->index)
		__builtin_prefetch(&pending->index[(uint32) hash & (pending->index_size - 1)]);
}

/* The sum of the key's live counts by commands before `reader`. */
int64
bloomx_pending_sum(BloomxPending *pending, uint64_t hash, CommandId reader,
				   const BloomxLiveness *live)
{
	if (pending->count == 0 || pending->entries[1].command >= reader)
		return 0;

	uint32 number = newest_entry(pending, hash, live);

	while (number != 0 && pending->entries[number].command >= reader)
		number = pending->links[number].earlier_command;
	return pending->links[number].sum;
}

/* Shows the visitor the counts that make up that sum, and any that are not live. */
void
bloomx_pending_visit(BloomxPending *pending, uint64_t hash, CommandId reader,
					 const BloomxLiveness *live, BloomxTallyVisitor visitor, void *arg)
{
	for (uint32 number = pending->count > 0 ? newest_entry(pending, hash, live) : 0;
		 number >= first_in_force(pending); number = pending->links[number].previous)
	{
		const Entry *entry = &pending->entries[number];

		if (entry->command < reader && entry->count != 0)
			visitor((BloomxTally){entry->partition, entry->count}, arg);
	}
}

/* Is the current command's last change a claim on the key?  This needs no index. */
bool
bloomx_pending_ends_with_claim(const BloomxPending *pending, uint64_t hash)
{
	const Entry *last = &pending->entries[pending->count];

	return pending->count >= first_in_force(pending) && last->hash == hash &&
		   last->count == 0 && last->command == GetCurrentCommandId(false);
}

/* Does the key have a claim that no row has used up, and whose scope is still open? */
bool
bloomx_pending_is_claimed(BloomxPending *pending, uint64_t hash,
						  const BloomxLiveness *live)
{
	uint32 number =
		pending->has_claims && pending->count > 0 ? newest_entry(pending, hash, live) : 0;

	if (number != 0 && pending->entries[number].count == 0)
		return bloomx_scope_is_open(pending->entries[number].scope);
	return unlikely(pending->written_claims.table) &&
		   bloomx_has_claim(&pending->written_claims, hash);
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
	foreach (cell, pending->spans)
		if (reader > ((CommandSpan *) lfirst(cell))->first &&
			reader <= ((CommandSpan *) lfirst(cell))->last)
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

/* A claim, and an entry that is out of force, have a count of zero. */
static inline BloomxTally
tally_of(const BloomxPending *pending, uint32 number, uint32 first)
{
	const Entry *entry = &pending->entries[number];

	return number >= first && entry->count != 0
			   ? (BloomxTally){entry->partition, entry->count}
			   : (BloomxTally){0};
}

/* The entries from `start` up to `end`, in new arrays. */
static BloomxCounts
make_counts(const BloomxPending *pending, uint32 start, uint32 end, bool with_zeroes)
{
	uint32 first = first_in_force(pending);
	BloomxTally common = start < end ? tally_of(pending, start, first) : BLOOMX_ONCE;
	bool is_mixed = false;

	for (uint32 number = start; number < end && !is_mixed; number++)
		is_mixed = !bloomx_same_tally(tally_of(pending, number, first), common);

	BloomxCounts counts = bloomx_counts_alloc(end - start, is_mixed);

	counts.common = common;
	for (uint32 number = start; number < end; number++)
	{
		BloomxTally tally = is_mixed ? tally_of(pending, number, first) : common;

		counts.hashes[counts.size] = pending->entries[number].hash;
		if (is_mixed)
			counts.tallies[counts.size] = tally;
		counts.size += with_zeroes || tally.count != 0;
	}
	return counts;
}

/* All the changes by commands before `reader`, unsorted. */
BloomxCounts
bloomx_pending_before(const BloomxPending *pending, CommandId reader)
{
	uint32 end = 1;

	while (end <= pending->count && pending->entries[end].command < reader)
		end++;
	return make_counts(pending, 1, end, false);
}

/*
 * The changes of a subtransaction and its children, as a list of BloomxBatch.  While the
 * transaction goes on, a batch ends wherever a snapshot in use would tell the changes
 * before from those after.
 */
List *
bloomx_pending_batches(BloomxPending *pending, BloomxOccasion occasion,
					   SubTransactionId first)
{
	const Entry *entries = pending->entries;
	uint32 start = start_of(pending, first);
	List *batches = NIL;

	if (ActiveSnapshotSet())
		note_old_reader(pending, GetActiveSnapshot()->curcid);
	for (uint32 end = start + 1; start <= pending->count; end++)
	{
		if (end <= pending->count &&
			(occasion != BLOOMX_TO_MAKE_ROOM ||
			 entries[end].command == entries[end - 1].command ||
			 !is_old_reader_between(pending, entries[end - 1].command,
									entries[end].command)))
			continue;

		BloomxBatch *batch = palloc(sizeof(BloomxBatch));

		*batch =
			(BloomxBatch){entries[start].command,
						  make_counts(pending, start, end, occasion != BLOOMX_TO_COMMIT)};
		batches = lappend(batches, batch);
		if (entries[end - 1].command > entries[start].command)
			pending->spans = append_copy(pending->spans,
										 &(CommandSpan){entries[start].command,
														entries[end - 1].command},
										 sizeof(CommandSpan));
		start = end;
	}
	return batches;
}

static List *
drop_marks(List *marks, SubTransactionId from)
{
	while (marks != NIL && ((Mark *) llast(marks))->subtransaction >= from)
	{
		pfree(llast(marks));
		marks = list_delete_last(marks);
	}
	return marks;
}

/*
 * Keys leave the index in the reverse of the order in which they came, which restores it.
 */
static void
drop_entries(BloomxPending *pending, SubTransactionId from)
{
	pending->count = start_of(pending, from) - 1;
	if (pending->count == 0 && pending->indexed > pending->index_size / 64)
		clear_index(pending);
	for (; pending->indexed > pending->count; pending->indexed--)
		*cell_for(pending, pending->entries[pending->indexed].hash) =
			pending->links[pending->indexed].previous;
	pending->marks = drop_marks(pending->marks, from);
	pending->last_subtransaction = pending->marks != NIL
									   ? ((Mark *) llast(pending->marks))->subtransaction
									   : InvalidSubTransactionId;
}

void
bloomx_pending_roll_back(BloomxPending *pending, SubTransactionId aborted)
{
	int voidings = list_length(pending->voidings);

	drop_entries(pending, aborted);
	pending->voidings = drop_marks(pending->voidings, aborted);
	if (list_length(pending->voidings) < voidings)
		clear_index(pending);
	bloomx_roll_back_claims(&pending->written_claims, aborted);
}

/* Call for what bloomx_pending_batches() gave, if the transaction goes on. */
void
bloomx_pending_keep_claims(BloomxPending *pending, SubTransactionId first)
{
	for (uint32 number = start_of(pending, first);
		 pending->has_claims && number <= pending->count; number++)
	{
		const Entry *entry = &pending->entries[number];

		if (entry->count != 0)
			bloomx_use_claim(&pending->written_claims, entry->hash);
		else if (bloomx_scope_is_open(entry->scope))
			bloomx_keep_claim(&pending->written_claims, entry->hash, entry->scope);
	}
}

/* Drops what bloomx_pending_batches() gave, once it is written.  Cannot fail. */
void
bloomx_pending_drop_written(BloomxPending *pending, SubTransactionId first)
{
	ListCell *cell;

	drop_entries(pending, first);
	foreach (cell, pending->voidings)
		((Mark *) lfirst(cell))->start =
			Min(((Mark *) lfirst(cell))->start, pending->count + 1);
}
