/*
 * shared.c
 *	  What the writers of filter tables share in memory: claims, and news of changes.
 *
 * A claim is a lock on one key of one table, for as long as the transaction's change to
 * that key is only in its own memory.  The README has the protocol.
 *
 * All of it is in one segment of dynamic shared memory of a fixed size, made at the first
 * write after the server starts.  Nothing here has to survive a crash.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_extension.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/lmgr.h"
#include "storage/spin.h"
#include "utils/memutils.h"

#include "compat.h"
#include "core/block.h"
#include "shared_memory.h"
#include "table/shared.h"

#define BUCKETS 32768
#define SLOTS 15 /* so that a bucket's lock and tags fill one cache line */
#define COUNTERS 1024
#define RELEASES_AHEAD 8
#define LAST_SLOT (SLOTS - 1)

/* One transaction holds no more claims than this, which is about a quarter of the slots. */
#define MAX_HELD ((size_t) 131072)

/* A subtransaction writes its parent's claims if there are this many. */
#define MANY_CLAIMS ((size_t) 32768)

/*
 * A holder is a process number and that process's generation.  Starting a new
 * generation ends all its claims at once.  When the bits wrap around, an old claim
 * seems to be held again, but waiting for its transaction then takes no time.
 */
#define GENERATION_BITS 14

typedef struct Claim
{
	uint32 holder;
	TransactionId xid;
} Claim;

/* Keys are known by 47 bits.  Two that share them only make one wait for the other. */
typedef struct Bucket
{
	union
	{
		slock_t lock;
		uint32 padding;
	};
	uint32 tags[SLOTS]; /* 0 in a free slot */
	Claim claims[SLOTS];
	uint64 version; /* rises whenever a claim is cleared away */
} Bucket;

typedef struct Shared
{
	Bucket buckets[BUCKETS];
	pg_atomic_uint32 changes[COUNTERS];
	pg_atomic_uint32 holders[FLEXIBLE_ARRAY_MEMBER]; /* each process's current value */
} Shared;

typedef struct HeldClaim
{
	uint32 place; /* the bucket's number times SLOTS, plus the slot's */
	SubTransactionId subtransaction;
} HeldClaim;

static Shared *shared;

/*
 * This transaction's claims in the order of their making, so a rollback cuts off the end.
 */
static HeldClaim *held;
static size_t held_count, held_capacity;
static size_t held_by_parents; /* when claims were last released */

static void
initialize(void *memory)
{
	Shared *fresh = memory;

	memset(fresh->buckets, 0, sizeof(fresh->buckets));
	for (int i = 0; i < BUCKETS; i++)
		SpinLockInit(&fresh->buckets[i].lock);
	for (int i = 0; i < COUNTERS; i++)
		pg_atomic_init_u32(&fresh->changes[i], 0);
	for (int i = 0; i < MaxBackends; i++)
		pg_atomic_init_u32(&fresh->holders[i], (uint32) i << GENERATION_BITS);
}

static inline Shared *
attach(void)
{
	if (unlikely(shared == NULL))
		shared =
			bloomx_shared_memory("bloomx claims",
								 sizeof(Shared) + MaxBackends * sizeof(pg_atomic_uint32),
								 initialize);
	return shared;
}

static inline uint64
table_seed(Oid relid)
{
	return bloomx_mix((uint64) MyDatabaseId << 32 | relid);
}

/* A number that changes whenever a change to the table is announced, and at other times. */
uint32
bloomx_changes_announced(Oid relid)
{
	pg_atomic_uint32 *counter = &attach()->changes[table_seed(relid) % COUNTERS];

	pg_read_barrier();
	return pg_atomic_read_u32(counter);
}

/* Call after writing rows, and again once they have committed or rolled back. */
void
bloomx_announce_change(Oid relid)
{
	pg_atomic_fetch_add_u32(&attach()->changes[table_seed(relid) % COUNTERS], 1);
}

static inline Bucket *
bucket_of(uint64 seeded_hash)
{
	return &shared->buckets[seeded_hash % BUCKETS];
}

static inline uint32
tag_of(uint64 seeded_hash)
{
	return Max((uint32) (seeded_hash >> 32), 1);
}

/* Prepares for a claim that is to come soon. */
void
bloomx_prefetch_claim(Oid relid, uint64_t hash)
{
	attach();

	const Bucket *bucket = bucket_of(hash ^ table_seed(relid));

	__builtin_prefetch(bucket, 1);
	__builtin_prefetch(bucket->claims, 1);
	__builtin_prefetch(&bucket->version, 1);
}

static inline uint32
own_holder(void)
{
	Assert(bloomx_process_number() < MaxBackends);
	return pg_atomic_read_u32(&shared->holders[bloomx_process_number()]);
}

static inline bool
is_held(const Claim *claim)
{
	return pg_atomic_read_u32(&shared->holders[claim->holder >> GENERATION_BITS]) ==
		   claim->holder;
}

/* A bit for each slot that has the tag. */
static inline uint32
slots_with(const Bucket *bucket, uint32 tag)
{
	uint32 slots = 0;

	for (int i = 0; i < SLOTS; i++)
		slots |= (uint32) (bucket->tags[i] == tag) << i;
	return slots;
}

static inline void
clear_slot(Bucket *bucket, int slot)
{
	bucket->tags[slot] = 0;
	bucket->version++;
}

/* A bit for each free slot but the last.  Ended claims go only if none is. */
static inline uint32
free_slots(Bucket *bucket)
{
	uint32 mask = (1U << LAST_SLOT) - 1;

	if ((slots_with(bucket, 0) & mask) == 0)
		for (int i = 0; i < LAST_SLOT; i++)
			if (!is_held(&bucket->claims[i]))
				clear_slot(bucket, i);
	return slots_with(bucket, 0) & mask;
}

/*
 * The lookup holds if nothing was announced since, because a writer announces a change
 * before its claim ends.  It also holds if no claim has left the bucket since an earlier
 * attempt, so that a claimer gets through however often others commit.
 */
static inline BloomxClaimOutcome
try_in_bucket(BloomxAttempt *attempt, Bucket *bucket, uint32 tag, Claim claim, int *slot)
{
	uint32 slots = slots_with(bucket, tag);

	if (slots != 0)
	{
		const Claim *other = &bucket->claims[__builtin_ctz(slots)];

		attempt->holder = other->xid;
		if (is_held(other) && other->xid != attempt->ended)
			return BLOOMX_HELD;
		clear_slot(bucket, __builtin_ctz(slots));
	}
	if (attempt->changes != bloomx_changes_announced(attempt->relid) &&
		!(attempt->has_version && attempt->version == (uint32) bucket->version))
	{
		attempt->has_version = true;
		attempt->version = (uint32) bucket->version;
		return BLOOMX_LOOK_AGAIN;
	}
	if (!attempt->takes)
		return BLOOMX_GRANTED;
	slots = free_slots(bucket);
	if (slots == 0 && !attempt->has_last_slot)
		return BLOOMX_NEEDS_LAST_SLOT;

	/* Under the lock, whatever is in the last slot has ended. */
	if (slots == 0)
		clear_slot(bucket, LAST_SLOT);
	*slot = slots != 0 ? __builtin_ctz(slots) : LAST_SLOT;
	bucket->tags[*slot] = tag;
	bucket->claims[*slot] = claim;
	return BLOOMX_GRANTED;
}

/*
 * Claims a key that has just been looked up, for the current subtransaction.  Never
 * waits.
 */
BloomxClaimOutcome
bloomx_try_claim(BloomxAttempt *attempt)
{
	uint64 seeded_hash = attempt->hash ^ table_seed(attempt->relid);
	Claim claim = {0};
	int slot = -1;

	attach();
	if (attempt->takes && unlikely(held_count == held_capacity))
	{
		size_t capacity = Max(2 * held_capacity, 16);

		held = held ? repalloc(held, capacity * sizeof(HeldClaim))
					: MemoryContextAlloc(TopTransactionContext,
										 capacity * sizeof(HeldClaim));
		held_capacity = capacity;
	}
	if (attempt->takes)
		claim = (Claim){own_holder(), GetCurrentTransactionId()};

	Bucket *bucket = bucket_of(seeded_hash);

	SpinLockAcquire(&bucket->lock);

	BloomxClaimOutcome outcome =
		try_in_bucket(attempt, bucket, tag_of(seeded_hash), claim, &slot);

	SpinLockRelease(&bucket->lock);
	if (slot >= 0)
		held[held_count++] =
			(HeldClaim){(uint32) (bucket - shared->buckets) * SLOTS + slot,
						GetCurrentSubTransactionId()};
	return outcome;
}

static Oid
bucket_number(const BloomxAttempt *attempt)
{
	return (Oid) (bucket_of(attempt->hash ^ table_seed(attempt->relid)) -
				  shared->buckets);
}

/*
 * A bucket's last slot belongs to the holder of a lock, who must write its changes and
 * release their claims before it unlocks.  So an idle transaction cannot leave others
 * without a slot, and whoever waits for one is known to the deadlock detector.
 */
void
bloomx_lock_last_slot(BloomxAttempt *attempt)
{
	Assert(!attempt->has_last_slot);
	LockSharedObject(ExtensionRelationId, bucket_number(attempt), 1, ExclusiveLock);
	attempt->has_last_slot = true;
}

/* Does nothing unless the attempt has the lock. */
void
bloomx_unlock_last_slot(BloomxAttempt *attempt)
{
	if (attempt->has_last_slot)
		UnlockSharedObject(ExtensionRelationId, bucket_number(attempt), 1, ExclusiveLock);
	attempt->has_last_slot = false;
}

/*
 * Is it time to write our changes?  A subtransaction cannot write those of its parents,
 * so each may take half of the share that they have left.
 */
bool
bloomx_claims_exceed_share(void)
{
	return 2 * held_count > MAX_HELD + Min(held_by_parents, MAX_HELD) &&
		   held_count > held_by_parents;
}

/* Would a new subtransaction be left with less than a quarter of the share? */
bool
bloomx_share_is_nearly_used(void)
{
	return held_count > MAX_HELD / 4 * 3;
}

/* Do that subtransaction, and those that it has started, hold many claims? */
bool
bloomx_has_many_claims_from(SubTransactionId first)
{
	return held_count >= MANY_CLAIMS &&
		   held[held_count - MANY_CLAIMS / 4].subtransaction >= first;
}

/*
 * Releases the claims of a subtransaction, and of those that it has started.  Either it
 * has rolled back, or its changes have been written and announced.  Cannot fail.
 */
void
bloomx_release_claims_from(SubTransactionId first)
{
	for (; held_count > 0 && held[held_count - 1].subtransaction >= first; held_count--)
	{
		Bucket *bucket = &shared->buckets[held[held_count - 1].place / SLOTS];

		if (held_count > RELEASES_AHEAD)
		{
			__builtin_prefetch(&shared->buckets[held[held_count - RELEASES_AHEAD].place /
												SLOTS],
							   1);
			__builtin_prefetch(&shared
									->buckets[held[held_count - RELEASES_AHEAD].place /
											  SLOTS]
									.version,
							   1);
		}
		SpinLockAcquire(&bucket->lock);
		clear_slot(bucket, (int) (held[held_count - 1].place % SLOTS));
		SpinLockRelease(&bucket->lock);
	}
	held_by_parents = held_count;
}

/* Call when the transaction has ended, and its changes have been announced. */
void
bloomx_release_all_claims(void)
{
	uint32 generations = (1U << GENERATION_BITS) - 1;

	if (held_count > 0)
		pg_atomic_exchange_u32(&shared->holders[bloomx_process_number()],
							   (own_holder() & ~generations) |
								   ((own_holder() + 1) & generations));
	held = NULL;
	held_count = held_capacity = held_by_parents = 0;
}
