/*
 * claim_table.c
 *	  Shared memory that says of a key who holds it, or when it last changed.
 *
 * A transaction holds a key for as long as its change to that key is only in its own
 * memory.  Once the change is in the log, the slot keeps a mark: the server's change
 * number at that time.  Rows that were read at some number still answer for a key that
 * has no later mark.  The table never says what the answer is.  The README has the
 * protocol.
 *
 * The oldest mark gives way, and no mark is ever lost: whatever replaces one raises the
 * floor of its bucket, which counts as a mark on all the bucket's keys.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/spin.h"

#include "xact/pending.h"

#define BUCKETS 32768
#define SLOTS 15 /* so that a bucket's lock and tags fill one cache line */

/* A transaction tries to hold no more keys than this, about a quarter of the slots. */
#define MAX_HELD ((size_t) 131072)
#define MIN_HELD_PER_RUN ((size_t) 1024)

/* Such a state has a process number and an xid.  It sorts above every change number. */
#define HELD (UINT64_C(1) << 63)

/* Keys are known by 47 bits.  Two that share them only make one wait for the other. */
typedef struct Bucket
{
	union
	{
		slock_t lock;
		uint32 padding;
	};
	uint32 tags[SLOTS];
	uint64 states[SLOTS];
	uint64 floor;
} Bucket;

/* How many keys this transaction holds, and how many of those are in the log as well. */
static size_t held, held_and_written;

static void
initialize(void *zeroes)
{
	for (int i = 0; i < BUCKETS; i++)
		SpinLockInit(&((Bucket *) zeroes)[i].lock);
}

BloomxSharedPart bloomx_claim_table_part = {.size = BUCKETS * sizeof(Bucket),
											.initialize = initialize};

static inline uint64
seeded(Oid relid, uint64 hash)
{
	return hash ^ bloomx_mix((uint64) MyDatabaseId << 32 | relid);
}

static inline Bucket *
bucket_of(uint64 key)
{
	return (Bucket *) bloomx_shared(&bloomx_claim_table_part) + key % BUCKETS;
}

/* Prepares for a call on the key that is to come soon. */
void
bloomx_prefetch_slot(Oid relid, uint64_t hash)
{
	const Bucket *bucket = bucket_of(seeded(relid, hash));

	__builtin_prefetch(bucket, 1);
	__builtin_prefetch(bucket->states, 1);
	__builtin_prefetch(&bucket->floor, 1);
}

/* The key's slot, or -1. */
static inline int
find_slot(const Bucket *bucket, uint64 key)
{
	uint32 slots = 0;

	for (int i = 0; i < SLOTS; i++)
		slots |= (uint32) (bucket->tags[i] == (uint32) (key >> 32)) << i;
	return slots != 0 ? __builtin_ctz(slots) : -1;
}

/* The slot with the oldest mark, or -1 unless more than `spare` slots have marks. */
static inline int
choose_slot(const Bucket *bucket, int spare)
{
	uint64 oldest = PG_UINT64_MAX;
	int marks = 0;

	for (int i = 0; i < SLOTS; i++)
	{
		uint64 state = bucket->states[i];

		marks += state < HELD;
		oldest = Min(oldest, (state & HELD) | state << 4 | i);
	}
	return marks > spare ? (int) (oldest % 16) : -1;
}

static inline void
fill_slot(Bucket *bucket, int slot, uint64 key, uint64 state)
{
	if (bucket->states[slot] < HELD)
		bucket->floor = Max(bucket->floor, bucket->states[slot]);
	bucket->tags[slot] = (uint32) (key >> 32);
	bucket->states[slot] = state;
}

static inline uint64
held_by(TransactionId xid)
{
	return HELD | (uint64) bloomx_process_number() << 32 | xid;
}

static inline bool
is_ours(uint64 state)
{
	return state >> 32 == held_by(InvalidTransactionId) >> 32;
}

static inline BloomxSlotOutcome
try_in_bucket(BloomxAttempt *attempt, Bucket *bucket, uint64 key, uint64 own_state)
{
	int slot = find_slot(bucket, key);
	uint64 state = slot >= 0 ? bucket->states[slot] : 0;

	if (Max(bucket->floor, state < HELD ? state : 0) > attempt->change_number)
		return BLOOMX_KEY_CHANGED;
	attempt->holder = (TransactionId) state;
	if (state >= HELD && !is_ours(state) && attempt->holder != attempt->ended)
		return BLOOMX_KEY_HELD;
	if (!attempt->takes || is_ours(state))
		return BLOOMX_KEY_FREE;

	/* The key's own slot counts as one more, unless it is held already. */
	int oldest = choose_slot(bucket, !attempt->has_last_slot);

	if (oldest < 0 && state < HELD)
		return BLOOMX_BUCKET_FULL;
	fill_slot(bucket, slot >= 0 ? slot : oldest, key, own_state);
	held++;
	return BLOOMX_KEY_TAKEN;
}

/*
 * Asks about a key that has just been looked up, and may take it for the current
 * subtransaction.  It never waits.  The caller must release a key that it has taken.
 */
BloomxSlotOutcome
bloomx_try_key(BloomxAttempt *attempt)
{
	uint64 key = seeded(attempt->relid, attempt->hash);
	uint64 own_state = attempt->takes ? held_by(GetCurrentTransactionId()) : 0;
	Bucket *bucket = bucket_of(key);

	SpinLockAcquire(&bucket->lock);

	BloomxSlotOutcome outcome = try_in_bucket(attempt, bucket, key, own_state);

	SpinLockRelease(&bucket->lock);
	return outcome;
}

/*
 * Marks a key whose change is in the log and has been counted, or whose hold has rolled
 * back.  Others see a rollback before we get here, and one of them may have taken the
 * slot over.  Releasing that would let a third take the key too.  Cannot fail.
 */
void
bloomx_mark_key(Oid relid, uint64_t hash, bool releases)
{
	uint64 key = seeded(relid, hash), number = bloomx_change_number();
	Bucket *bucket = bucket_of(key);

	SpinLockAcquire(&bucket->lock);

	int slot = find_slot(bucket, key);

	if (slot < 0 && (slot = choose_slot(bucket, 0)) >= 0)
		fill_slot(bucket, slot, key, number);
	else if (slot >= 0 && bucket->states[slot] < HELD)
		bucket->states[slot] = Max(bucket->states[slot], number);
	else if (slot >= 0 && releases && is_ours(bucket->states[slot]))
		bucket->states[slot] = number;
	else
		bucket->floor = Max(bucket->floor, number);
	SpinLockRelease(&bucket->lock);
	held -= releases;
	held_and_written = Min(held_and_written, held);
}

/*
 * A bucket's last slot belongs to the holder of a lock, who must write its changes and
 * release their keys before it unlocks.  So an idle transaction cannot leave others
 * without a slot, and whoever waits for one is known to the deadlock detector.
 */
void
bloomx_lock_last_slot(BloomxAttempt *attempt)
{
	Assert(!attempt->has_last_slot);
	LockSharedObject(ExtensionRelationId, seeded(attempt->relid, attempt->hash) % BUCKETS,
					 1, ExclusiveLock);
	attempt->has_last_slot = true;
}

/* Does nothing unless the attempt has the lock. */
void
bloomx_unlock_last_slot(BloomxAttempt *attempt)
{
	if (attempt->has_last_slot)
		UnlockSharedObject(ExtensionRelationId,
						   seeded(attempt->relid, attempt->hash) % BUCKETS, 1,
						   ExclusiveLock);
	attempt->has_last_slot = false;
}

/* Call after writing all changes.  The keys of enclosing subtransactions are still held. */
void
bloomx_note_keys_written(void)
{
	held_and_written = held;
}

/* Is it time to write our changes?  Each subtransaction gets half of what is left. */
bool
bloomx_holds_too_many_keys(void)
{
	return held - held_and_written >
		   Max((MAX_HELD - Min(held_and_written, MAX_HELD)) / 2, MIN_HELD_PER_RUN);
}

/* Would a savepoint that is never released keep too many from being given up? */
bool
bloomx_holds_many_keys(void)
{
	return held > MAX_HELD / 8 * 3 && held > held_and_written;
}
