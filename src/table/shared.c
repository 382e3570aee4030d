/*
 * shared.c
 *	  What the writers of filter tables share in memory: claims, and news of changes.
 *
 * A claim is a lock on one key of one table, for as long as the transaction's change
 * to that key is only in its own memory.  A reservation is a claim whose holder is
 * still looking the key up.  The README has the protocol.
 *
 * All of it is in one segment of dynamic shared memory of a fixed size, made at the
 * first write after the server starts.  Nothing here has to survive a crash.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/spin.h"
#include "utils/memutils.h"

#include "compat.h"
#include "core/block.h"
#include "shared_memory.h"
#include "table/shared.h"

#define BUCKETS 32768
#define SLOTS 15 /* so that a bucket's lock and tags fill one cache line */
#define COUNTERS 1024
#define BUCKETS_AHEAD 8

/*
 * A holder is a process number and that process's generation.  Starting a new
 * generation ends all its claims at once.  When the bits wrap around, an old claim
 * seems to be held again, but waiting for its transaction then takes no time.
 */
#define GENERATION_BITS 14

typedef struct Claim
{
	uint32 holder;
	TransactionId xid; /* invalid in a reservation */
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
	Claim claims[SLOTS + 1];
} Bucket;

typedef struct Shared
{
	Bucket buckets[BUCKETS];
	pg_atomic_uint32 changes[COUNTERS];
	pg_atomic_uint32 holders[FLEXIBLE_ARRAY_MEMBER]; /* each process's current value */
} Shared;

typedef struct Reservation
{
	Bucket *bucket; /* NULL if the key was claimed by us already */
	int slot;
	bool is_last_slot;
} Reservation;

static Shared *shared;
static Reservation reservations[BLOOMX_MAX_RESERVATIONS];
static size_t reservation_count;
static bool holds_claims;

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

static inline void
prefetch_bucket(uint64 seeded_hash)
{
	__builtin_prefetch(bucket_of(seeded_hash), 1);
	__builtin_prefetch(bucket_of(seeded_hash)->claims, 1);
	__builtin_prefetch(bucket_of(seeded_hash)->claims + SLOTS, 1);
}

/* Prepares for a reservation that is to come soon. */
void
bloomx_prefetch_claim(Oid relid, uint64_t hash)
{
	attach();
	prefetch_bucket(hash ^ table_seed(relid));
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

/* Clears away ended claims only when fewer than two slots are free. */
static uint32
free_slots(Bucket *bucket)
{
	uint32 slots = slots_with(bucket, 0);

	if (slots & (slots - 1))
		return slots;
	for (int i = 0; i < SLOTS; i++)
		if (!is_held(&bucket->claims[i]))
			bucket->tags[i] = 0;
	return slots_with(bucket, 0);
}

/*
 * False if the key is not to be had now; *rival is then its holder's transaction, if any.
 */
static bool
reserve_one(Reservation *reservation, uint64 seeded_hash, TransactionId ended,
			Claim *rival)
{
	Bucket *bucket = bucket_of(seeded_hash);
	uint32 tag = tag_of(seeded_hash);

	*rival = (Claim){0};
	SpinLockAcquire(&bucket->lock);

	uint32 slots = slots_with(bucket, tag);
	bool is_known = slots != 0;

	if (is_known)
	{
		const Claim *claim = &bucket->claims[__builtin_ctz(slots)];

		if (is_held(claim) && !(TransactionIdIsValid(ended) && claim->xid == ended))
		{
			*rival = *claim;
			slots = 0;
		}
	}
	else
		slots = free_slots(bucket);
	if (slots != 0)
	{
		*reservation =
			(Reservation){bucket, __builtin_ctz(slots),
						  .is_last_slot = !is_known && (slots & (slots - 1)) == 0};
		bucket->tags[reservation->slot] = tag;
		bucket->claims[reservation->slot] = (Claim){.holder = own_holder()};
	}
	SpinLockRelease(&bucket->lock);
	return slots != 0;
}

/*
 * Reserves keys from the first on, and returns how many.  If it stops early at a key
 * that a transaction has claimed, *holder is that transaction, and otherwise invalid.
 * Claims of the transaction `ended` count for nothing.  Never waits, and the caller
 * must not wait for a lock until it has called bloomx_settle_reservations().
 */
size_t
bloomx_reserve(Oid relid, const uint64_t *hashes, size_t count, TransactionId ended,
			   TransactionId *holder)
{
	uint64 seed = table_seed(relid);

	Assert(reservation_count == 0 && count <= BLOOMX_MAX_RESERVATIONS);
	attach();
	*holder = InvalidTransactionId;
	for (size_t i = 0; i < count; i++)
	{
		Claim rival;

		if (i + BUCKETS_AHEAD < count)
			prefetch_bucket(hashes[i + BUCKETS_AHEAD] ^ seed);
		if (!reserve_one(&reservations[i], hashes[i] ^ seed, ended, &rival))
		{
			if (!TransactionIdIsCurrentTransactionId(rival.xid))
			{
				*holder = rival.xid;
				break;
			}
			reservations[i].bucket = NULL;
		}
		reservation_count++;
	}
	return reservation_count;
}

/*
 * Turns the reservations that `keep` marks into claims of the current subtransaction,
 * and gives up the others; with NULL, all.  True if a claim has taken the last slot of
 * a bucket.  The caller must then write its changes at once and release their claims,
 * so that an idle transaction cannot leave others without a slot.
 */
bool
bloomx_settle_reservations(const bool *keep)
{
	TransactionId xid = keep && memchr(keep, true, reservation_count)
							? GetCurrentTransactionId()
							: InvalidTransactionId;
	bool is_crowded = false;

	holds_claims |= TransactionIdIsValid(xid);
	for (size_t i = 0; i < reservation_count; i++)
	{
		Bucket *bucket = reservations[i].bucket;

		if (bucket == NULL)
			continue;
		SpinLockAcquire(&bucket->lock);
		if (keep && keep[i])
		{
			bucket->claims[reservations[i].slot].xid = xid;
			is_crowded |= reservations[i].is_last_slot;
		}
		else
			bucket->tags[reservations[i].slot] = 0;
		SpinLockRelease(&bucket->lock);
	}
	reservation_count = 0;
	return is_crowded;
}

/*
 * Releases the claims on these keys that the current subtransaction has made.  Their
 * rows, which must have been written and announced, take over that duty.
 */
void
bloomx_release_claims(Oid relid, const uint64_t *hashes, size_t count)
{
	uint64 seed = table_seed(relid);
	TransactionId xid = GetCurrentTransactionIdIfAny();

	for (size_t i = 0; holds_claims && i < count; i++)
	{
		Bucket *bucket = bucket_of(hashes[i] ^ seed);

		if (i + BUCKETS_AHEAD < count)
			prefetch_bucket(hashes[i + BUCKETS_AHEAD] ^ seed);
		SpinLockAcquire(&bucket->lock);

		uint32 slots = slots_with(bucket, tag_of(hashes[i] ^ seed));
		int slot = slots ? __builtin_ctz(slots) : 0;

		if (slots && bucket->claims[slot].holder == own_holder() &&
			TransactionIdFollowsOrEquals(bucket->claims[slot].xid, xid))
			bucket->tags[slot] = 0;
		SpinLockRelease(&bucket->lock);
	}
}

/* Call when the transaction has ended, and its changes have been announced. */
void
bloomx_release_all_claims(void)
{
	uint32 generations = (1U << GENERATION_BITS) - 1;

	if (holds_claims)
		pg_atomic_exchange_u32(&shared->holders[bloomx_process_number()],
							   (own_holder() & ~generations) |
								   ((own_holder() + 1) & generations));
	holds_claims = false;
}
