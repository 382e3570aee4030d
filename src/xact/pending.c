/*
 * pending.c
 *	  A transaction's changes to one filter table that are not yet written.
 *
 * They behave as the transaction's own rows would: a later command sees them, and a
 * rollback to a savepoint drops them.  They are a list in the order of their making, so a
 * rollback cuts off its end.  The index is brought up to date only when a key is looked
 * for, which a plain insert into a tracked table never does.
 *
 * A subtransaction writes the changes of its parents along with its own, since a parent
 * may never call bloomx itself.  Its rollback would take that run away again.  So those
 * entries stay, out of force and with their keys held, until it has become part of their
 * level.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "core/host.h"
#include "xact/pending.h"

#define FIRST_CAPACITY 16
#define MAX_ENTRIES (1U << 30)
#define MAX_OLD_READERS 8
#define SLOTS_AHEAD 8

/* So many changes are written, unless the keys that they hold force that earlier. */
#define MAX_UNWRITTEN (1024 * 1024)

/* Past so many, it is cheaper to have everybody read the log again than to mark each key. */
#define MAX_MARKED 4096

/* No set of live partitions has this version. */
#define NO_SUMS 2

typedef struct Entry
{
	uint64 hash;
	uint64 partition; /* or the scope of a claim */
	CommandId command;
	int32 count : 31;   /* 0 in a claim */
	bool holds_key : 1; /* in the claim table, until the entry goes */
} Entry;

/* What the index knows of an entry.  A search passes one entry for each command. */
typedef struct Links
{
	uint32 previous;      /* the key's entry before this one */
	uint32 other_command; /* the key's last entry by another command */
	int64 sum;            /* of the key's live counts, up to this one */
} Links;

/* Entries are numbered from 1, so that 0 can mean none. */
typedef struct Extent
{
	uint32 count;
	uint32 written; /* those up to this one are in the log */
	uint32 voided;  /* those up to this one count for nothing, since a refill has come */
} Extent;

/* What a rollback of a subtransaction goes back to. */
typedef struct Savepoint
{
	SubTransactionId id;
	Extent before;
} Savepoint;

/* Snapshots of commands after `first`, up to `last`, can no longer be answered. */
typedef struct CommandSpan
{
	CommandId first;
	CommandId last;
} CommandSpan;

struct BloomxPending
{
	Oid relid;
	Entry *entries;
	uint32 capacity;
	Extent now;
	uint32 kept_by_last_write; /* which do not count towards the next */
	List *savepoints; /* of the open subtransactions that have changed anything */

	uint32 *index; /* open addressing; each key's newest entry that is not written */
	Links *links;
	uint32 index_size;
	uint32 indexed;
	uint64 live_version; /* for which the sums hold */

	/* The rest may also tell of entries that have gone. */
	CommandId first_command;
	CommandId last_command;
	bool is_unordered; /* a statement has stored a row after a later command's change */
	bool has_claims;
	List *written_scopes; /* of claims that are now only in the log */
	List *spans;

	/* Commands whose snapshots were seen in use after a later command had begun. */
	CommandId old_readers[MAX_OLD_READERS];
	uint32 old_reader_count;
};

/* Lasts until the transaction ends. */
BloomxPending *
bloomx_pending_create(Oid relid)
{
	BloomxPending *pending =
		MemoryContextAlloc(TopTransactionContext, sizeof(BloomxPending));

	*pending = (BloomxPending){.relid = relid,
							   .capacity = FIRST_CAPACITY,
							   .entries = MemoryContextAllocZero(TopTransactionContext,
																 FIRST_CAPACITY *
																	 sizeof(Entry))};
	return pending;
}

static List *
append_copy(List *list, const void *item, size_t size)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	list = lappend(list, memcpy(palloc(size), item, size));
	MemoryContextSwitchTo(caller);
	return list;
}

static inline Savepoint *
last_savepoint(const BloomxPending *pending)
{
	return llast(pending->savepoints);
}

/* Call before any change.  One more entry can then be added without an error. */
void
bloomx_pending_reserve(BloomxPending *pending)
{
	SubTransactionId current = GetCurrentSubTransactionId();

	if (unlikely(pending->savepoints == NIL || last_savepoint(pending)->id != current))
		pending->savepoints =
			append_copy(pending->savepoints, &(Savepoint){current, pending->now},
						sizeof(Savepoint));
	if (likely(pending->now.count + 1 < pending->capacity))
		return;
	if (pending->capacity == MAX_ENTRIES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("too many changes to a filter table in one transaction"),
				errhint("Commit more often, or use fewer subtransactions."));
	pending->entries =
		repalloc_huge(pending->entries, 2 * sizeof(Entry) * pending->capacity);
	pending->capacity *= 2;
}

static inline void
put_entry(BloomxPending *pending, uint32 number, Entry entry)
{
	pending->first_command =
		number == 1 ? entry.command : Min(pending->first_command, entry.command);
	pending->last_command = Max(pending->last_command, entry.command);
	pending->is_unordered |= entry.command < pending->entries[number - 1].command;
	pending->entries[pending->now.count = number] = entry;
}

/* Records a claim, which changes no count.  Call bloomx_pending_reserve() first. */
void
bloomx_pending_claim(BloomxPending *pending, uint64_t hash, BloomxScope scope,
					 bool holds_key)
{
	put_entry(pending, pending->now.count + 1,
			  (Entry){hash, scope, GetCurrentCommandId(true), 0, holds_key});
	pending->has_claims |= scope != 0;
}

static inline uint32
last_out_of_force(const BloomxPending *pending)
{
	return Max(pending->now.written, pending->now.voided);
}

/*
 * Records a change, which uses up any claim on the key.  It takes over the last entry if
 * that is for the same key, and if no rollback or search could tell.
 */
void
bloomx_pending_add(BloomxPending *pending, uint64_t hash, uint64 partition, int32 count,
				   CommandId command)
{
	Assert(count != 0 && abs(count) <= BLOOMX_MAX_CHANGE);
	bloomx_pending_reserve(pending);

	uint32 number = pending->now.count;
	Entry last = pending->entries[number];

	if (last.hash == hash && number > Max(pending->indexed, last_out_of_force(pending)) &&
		number > last_savepoint(pending)->before.count &&
		(last.count == 0 || (last.partition == partition && last.command == command &&
							 (last.count > 0) == (count > 0) &&
							 abs(last.count + count) <= BLOOMX_MAX_CHANGE)))
		put_entry(pending, number,
				  (Entry){hash, partition, command, last.count + count, last.holds_key});
	else
		put_entry(pending, number + 1, (Entry){hash, partition, command, count, false});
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

/* Keys leave the index in the reverse of the order in which they came, which restores it. */
static void
unindex_after(BloomxPending *pending, uint32 kept)
{
	uint32 first = pending->now.written;

	if (kept <= first && pending->indexed > first + pending->index_size / 64)
	{
		memset(pending->index, 0, pending->index_size * sizeof(uint32));
		pending->indexed = 0;
	}
	for (; pending->indexed > Max(kept, first); pending->indexed--)
		*cell_for(pending, pending->entries[pending->indexed].hash) =
			pending->links[pending->indexed].previous;
	pending->indexed = pending->indexed > first ? pending->indexed : 0;
}

/* Takes the counts so far out of force, for when the table's rows have been replaced. */
void
bloomx_pending_void(BloomxPending *pending)
{
	if (pending->now.count == last_out_of_force(pending))
		return;
	bloomx_pending_reserve(pending);
	pending->spans =
		append_copy(pending->spans,
					&(CommandSpan){pending->first_command, GetCurrentCommandId(true)},
					sizeof(CommandSpan));
	unindex_after(pending, 0);
	pending->now.voided = pending->now.count;
}

static void
enlarge_index(BloomxPending *pending)
{
	uint32 size = Min(pending->capacity, MAX_ENTRIES / 2) * 4;

	/* An error must leave an index that is empty. */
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

/* Without `live` the sums are not needed, and are left for the next search to redo. */
static void
update_index(BloomxPending *pending, const BloomxLiveness *live)
{
	if (pending->index_size < 4 * (size_t) pending->now.count &&
		pending->index_size < PG_INT32_MAX)
		enlarge_index(pending);
	if (live && pending->live_version != live->version)
		unindex_after(pending, 0);
	pending->indexed = Max(pending->indexed, pending->now.written);
	pending->live_version = live ? live->version : NO_SUMS;
	while (pending->indexed < pending->now.count)
	{
		uint32 number = ++pending->indexed;
		const Entry *entry = &pending->entries[number];
		uint32 *cell = cell_for(pending, entry->hash);
		const Links *before = &pending->links[*cell];
		bool counts = number > pending->now.voided && entry->count != 0 && live &&
					  (live->set == NULL || bloomx_is_live(live->set, entry->partition));

		pending->links[number] =
			(Links){.previous = *cell,
					.other_command =
						*cell != 0 && pending->entries[*cell].command == entry->command
							? before->other_command
							: *cell,
					.sum = before->sum + (counts ? entry->count : 0)};
		*cell = number;
	}
}

/* The number of the key's newest entry that is not written, or 0. */
static inline uint32
newest_entry(BloomxPending *pending, uint64 hash, const BloomxLiveness *live)
{
	if (pending->now.count == pending->now.written)
		return 0;
	if (pending->indexed < pending->now.count ||
		unlikely(live && pending->live_version != live->version))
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
	uint32 number =
		pending->first_command < reader ? newest_entry(pending, hash, live) : 0;
	const Links *links = pending->links;
	int64 sum = number != 0 ? links[number].sum : 0;

	for (; number != 0 && pending->last_command >= reader;
		 number = links[number].other_command)
		if (pending->entries[number].command >= reader)
			sum -= links[number].sum - links[links[number].other_command].sum;
		else if (!pending->is_unordered)
			break;
	return sum;
}

/* Shows the visitor the counts that make up that sum, and any that are not live. */
void
bloomx_pending_visit(BloomxPending *pending, uint64_t hash, CommandId reader,
					 const BloomxLiveness *live, BloomxTallyVisitor visitor, void *arg)
{
	for (uint32 number = newest_entry(pending, hash, live); number > pending->now.voided;
		 number = pending->links[number].previous)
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
	const Entry *last = &pending->entries[pending->now.count];

	return pending->now.count > last_out_of_force(pending) && last->hash == hash &&
		   last->count == 0 && last->command == GetCurrentCommandId(false);
}

/* Does some run of ours have a claim whose scope is still open? */
bool
bloomx_pending_has_written_claims(BloomxPending *pending)
{
	while (pending->written_scopes != NIL &&
		   !bloomx_scope_is_open(llast_oid(pending->written_scopes)))
		pending->written_scopes = list_delete_last(pending->written_scopes);
	return pending->written_scopes != NIL;
}

/* Does the key have a claim that no row has used up, and whose scope is still open? */
BloomxOwnClaim
bloomx_pending_find_claim(BloomxPending *pending, uint64_t hash,
						  const BloomxLiveness *live)
{
	uint32 number = pending->has_claims ? newest_entry(pending, hash, live) : 0;
	const Entry *entry = &pending->entries[number];

	if (number == 0)
		return bloomx_pending_has_written_claims(pending) ? BLOOMX_ASK_THE_LOG
														  : BLOOMX_NOT_CLAIMED;
	return entry->count == 0 && bloomx_scope_is_open((BloomxScope) entry->partition)
			   ? BLOOMX_CLAIMED
			   : BLOOMX_NOT_CLAIMED;
}

/* Has that command or a later one made an entry? */
bool
bloomx_pending_has_entry_since(const BloomxPending *pending, CommandId command)
{
	return pending->now.count > 0 && pending->last_command >= command;
}

/* The first old reader after a command, or InvalidCommandId, which is above them all. */
static CommandId
next_old_reader(const BloomxPending *pending, CommandId after)
{
	CommandId next = InvalidCommandId;

	for (uint32 i = 0; i < Min(pending->old_reader_count, MAX_OLD_READERS); i++)
		next =
			pending->old_readers[i] > after ? Min(next, pending->old_readers[i]) : next;
	return next;
}

static void
note_old_reader(BloomxPending *pending, CommandId reader)
{
	if (reader > 0 && next_old_reader(pending, reader - 1) != reader)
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
	if (reader < GetCurrentCommandId(false))
		note_old_reader(pending, reader);
	foreach_ptr (CommandSpan, span, pending->spans)
		if (reader > span->first && reader <= span->last)
			return false;
	return true;
}

/*
 * A claim, and an entry that is void, have a count of zero, which makes others wait.  A
 * claim that still answers "old" to ourselves has its scope in place of a partition.
 */
static inline BloomxTally
tally_of(BloomxPending *pending, uint32 number, BloomxPhase phase)
{
	const Entry *entry = &pending->entries[number];

	if (likely(entry->count != 0))
		return number > pending->now.voided
				   ? (BloomxTally){entry->partition, entry->count}
				   : (BloomxTally){0};
	if (phase != BLOOMX_RUNNING ||
		!bloomx_scope_is_open((BloomxScope) entry->partition) ||
		newest_entry(pending, entry->hash, NULL) != number)
		return (BloomxTally){0};

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	pending->written_scopes =
		list_append_unique_oid(pending->written_scopes, (Oid) entry->partition);
	MemoryContextSwitchTo(caller);
	return (BloomxTally){entry->partition, 0};
}

/* The unwritten entries of the span's commands, in new arrays.  It narrows the span. */
static BloomxCounts
make_counts(BloomxPending *pending, CommandSpan *span, BloomxPhase phase)
{
	BloomxCounts counts =
		bloomx_counts_alloc(pending->now.count - pending->now.written, false);
	CommandSpan found = {InvalidCommandId, FirstCommandId};

	for (uint32 number = pending->now.written + 1; number <= pending->now.count; number++)
	{
		const Entry *entry = &pending->entries[number];

		if (entry->command < span->first || entry->command > span->last)
			continue;

		BloomxTally tally = tally_of(pending, number, phase);

		if (tally.count == 0 && phase == BLOOMX_COMMITTING)
			continue;
		found = (CommandSpan){Min(found.first, entry->command),
							  Max(found.last, entry->command)};
		counts.common = counts.size == 0 ? tally : counts.common;
		if (unlikely(!counts.tallies && !bloomx_same_tally(tally, counts.common)))
		{
			counts.tallies = bloomx_host_alloc(
				(pending->now.count - pending->now.written) * sizeof(BloomxTally));
			for (size_t i = 0; i < counts.size; i++)
				counts.tallies[i] = counts.common;
		}
		if (counts.tallies)
			counts.tallies[counts.size] = tally;
		counts.hashes[counts.size++] = entry->hash;
	}
	*span = found;
	return counts;
}

/* All the changes by commands before `reader`, unsorted. */
BloomxCounts
bloomx_pending_before(BloomxPending *pending, CommandId reader)
{
	return reader > 0
			   ? make_counts(pending, &(CommandSpan){0, reader - 1}, BLOOMX_COMMITTING)
			   : (BloomxCounts){0};
}

bool
bloomx_pending_is_full(const BloomxPending *pending)
{
	return pending->now.count > pending->kept_by_last_write + MAX_UNWRITTEN;
}

/*
 * The unwritten changes, as a list of BloomxBatch.  While the transaction goes on, a
 * batch ends wherever a snapshot in use would tell the changes before from those after.
 */
List *
bloomx_pending_batches(BloomxPending *pending, BloomxPhase phase)
{
	List *batches = NIL;

	if (pending->now.count == pending->now.written)
		return NIL;
	bloomx_pending_reserve(pending);
	if (ActiveSnapshotSet())
		note_old_reader(pending, GetActiveSnapshot()->curcid);
	for (CommandId first = pending->first_command, end; first <= pending->last_command;
		 first = end)
	{
		end =
			phase == BLOOMX_RUNNING ? next_old_reader(pending, first) : InvalidCommandId;

		CommandSpan span = {first, end - 1};
		BloomxBatch *batch = palloc(sizeof(BloomxBatch));

		batch->counts = make_counts(pending, &span, phase);
		batch->command = span.first;
		batches = batch->counts.size > 0 ? lappend(batches, batch) : batches;
		if (span.last > span.first)
			pending->spans = append_copy(pending->spans, &span, sizeof(span));
	}
	return batches;
}

/* Marks those entries after `first`, up to `last`, that do or do not hold their keys. */
static void
mark_keys(const BloomxPending *pending, uint32 first, uint32 last, bool holders)
{
	const Entry *entries = pending->entries;

	for (uint32 number = first + 1; number <= last; number++)
	{
		if (number + SLOTS_AHEAD <= last &&
			entries[number + SLOTS_AHEAD].holds_key == holders)
			bloomx_prefetch_slot(pending->relid, entries[number + SLOTS_AHEAD].hash);
		if (entries[number].holds_key == holders)
			bloomx_mark_key(pending->relid, entries[number].hash, holders);
	}
}

/* Drops the written entries of the last savepoint, since a rollback would drop them too. */
static void
drop_written(BloomxPending *pending)
{
	uint32 first = last_savepoint(pending)->before.count, last = pending->now.written;
	Extent *now = &pending->now;

	if (last <= first)
		return;
	mark_keys(pending, first, last, true);
	unindex_after(pending, 0);
	memmove(pending->entries + first + 1, pending->entries + last + 1,
			(now->count - last) * sizeof(Entry));
	*now = (Extent){now->count - (last - first), first,
					now->voided > last ? now->voided - (last - first)
									   : Min(now->voided, first)};
	pending->kept_by_last_write = Min(pending->kept_by_last_write, first);
}

/*
 * Call once the batches are in the log.  A key is marked after its run is inserted, or
 * whoever sees the mark could read the log and miss the run.  It is marked before the
 * commit, or others could see our rows and go on with what they had read before.
 */
void
bloomx_pending_written(BloomxPending *pending)
{
	Extent *now = &pending->now;
	uint32 unheld = 0;

	if (now->count == now->written)
		return;
	for (uint32 number = now->written + 1; number <= now->count; number++)
		unheld += !pending->entries[number].holds_key;
	bloomx_count_change(pending->relid, BLOOMX_NEW_RUN);
	if (unheld > MAX_MARKED)
		bloomx_count_change(pending->relid, BLOOMX_BULK_CHANGE);
	else if (unheld > 0)
		mark_keys(pending, now->written, now->count, false);
	unindex_after(pending, 0);
	pending->kept_by_last_write = now->written = now->count;
	drop_written(pending);
}

/* Makes a subtransaction part of its parent.  It writes no row, and cannot fail. */
void
bloomx_pending_release(BloomxPending *pending, SubTransactionId id,
					   SubTransactionId parent)
{
	int depth = list_length(pending->savepoints);

	if (depth == 0 || last_savepoint(pending)->id != id)
		return;
	last_savepoint(pending)->id = parent;
	if (depth > 1 &&
		((Savepoint *) list_nth(pending->savepoints, depth - 2))->id == parent)
	{
		pfree(last_savepoint(pending));
		pending->savepoints = list_delete_last(pending->savepoints);
	}
	drop_written(pending);
}

/* Undoes a subtransaction, or with TopSubTransactionId all.  Cannot fail. */
void
bloomx_pending_roll_back(BloomxPending *pending, SubTransactionId aborted)
{
	while (pending->savepoints != NIL && last_savepoint(pending)->id >= aborted)
	{
		Extent before = last_savepoint(pending)->before;
		bool keeps_index = before.written == pending->now.written &&
						   before.voided == pending->now.voided;

		mark_keys(pending, before.count, pending->now.count, true);
		unindex_after(pending, keeps_index ? before.count : 0);
		pending->now = before;
		pending->kept_by_last_write = Min(pending->kept_by_last_write, before.count);
		pfree(last_savepoint(pending));
		pending->savepoints = list_delete_last(pending->savepoints);
	}
}
