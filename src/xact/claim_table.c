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
#include "port/pg_bitutils.h"
#include "storage/lmgr.h"
#include "storage/spin.h"

#include "xact/pending.h"

#define GROUPS 4096
#define BUCKETS 8 /* in a group */
#define SLOTS 15  /* in a bucket, whose tags then fill one cache line */

/* A transaction tries to hold no more keys than this, about a quarter of the slots. */
#define MAX_HELD ((size_t) 131072)
#define MIN_HELD_PER_RUN ((size_t) 1024)

/*
 * A transaction can go idle with all that it holds.  So for each doubling of its keys, it
 * leaves so many more slots of a group to those that hold fewer.
 */
#define SPARED_PER_DOUBLING 6

/*
 * Such a state has 13 more bits of the key, a process number and an xid.  It sorts above
 * every change number.
 */
#define HELD (UINT64_C(1) << 63)
#define KEY_SHIFT 50
#define PROCESS_MASK ((UINT64_C(1) << KEY_SHIFT) - (UINT64_C(1) << 32))

/* A mark is in its key's own bucket.  A hold is there too, unless that has only holds. */
typedef struct Bucket
{
	uint32 displaced; /* holds of its keys that are in other buckets of the group */
	uint32 tags[SLOTS];
	uint64 states[SLOTS];
	uint64 floor;
} Bucket;

typedef struct SlotGroup
{
	slock_t lock;
	int held;
	pg_attribute_aligned(64) Bucket buckets[BUCKETS];
} SlotGroup;

/*
 * Marks know a key by 47 bits, and holds by 57.  Two keys that share those only make one
 * read the rows again, or wait for the other.
 */
typedef struct Key
{
	SlotGroup *group;
	Bucket *bucket;
	uint32 tag;
	uint64 hold; /* the leading bits of its state while it is held */
} Key;

/* How many keys this transaction holds, and how many of those are in the log as well. */
static size_t held, held_and_written;

/* Has it found a group in which it should leave room? */
static bool is_crowding;

static void
initialize(void *zeroes)
{
	for (int i = 0; i < GROUPS; i++)
		SpinLockInit(&((SlotGroup *) zeroes)[i].lock);
}

BloomxSharedPart bloomx_claim_table_part = {.size = GROUPS * sizeof(SlotGroup),
											.initialize = initialize};

static inline SlotGroup *
groups(void)
{
	return bloomx_shared(&bloomx_claim_table_part);
}

static inline Key
key_of(Oid relid, uint64 hash)
{
	uint64 bits = hash ^ bloomx_mix((uint64) MyDatabaseId << 32 | relid);
	SlotGroup *group = groups() + bits % GROUPS;

	return (Key){group, &group->buckets[bits / GROUPS % BUCKETS], (uint32) (bits >> 32),
				 HELD | bits / GROUPS << KEY_SHIFT};
}

/* Prepares for a call on the key that is to come soon. */
void
bloomx_prefetch_slot(Oid relid, uint64_t hash)
{
	Key key = key_of(relid, hash);

	__builtin_prefetch(key.group, 1);
	__builtin_prefetch(key.bucket, 1);
	__builtin_prefetch(key.bucket->states, 1);
	__builtin_prefetch(&key.bucket->floor, 1);
}

/* The states that a key has in one bucket.  Each is NULL if there is none. */
typedef struct Found
{
	uint64 *hold;
	uint64 *mark; /* the latest */
} Found;

static inline Found
search(Bucket *bucket, const Key *key)
{
	Found found = {0};
	uint32 slots = 0;

	for (int i = 0; i < SLOTS; i++)
		slots |= (uint32) (bucket->tags[i] == key->tag) << i;
	for (; slots != 0; slots &= slots - 1)
	{
		uint64 *state = &bucket->states[__builtin_ctz(slots)];

		if (*state >> KEY_SHIFT == key->hold >> KEY_SHIFT)
			found.hold = state;
		else if (*state < HELD && (found.mark == NULL || *state > *found.mark))
			found.mark = state;
	}
	return found;
}

static inline uint64 *
find_displaced(const Key *key)
{
	uint64 *hold = NULL;

	for (int i = 0; unlikely(key->bucket->displaced > 0) && i < BUCKETS && hold == NULL;
		 i++)
		hold = search(&key->group->buckets[i], key).hold;
	return hold;
}

/* Gives the key the slot with the oldest mark.  False if the bucket has only holds. */
static inline bool
replace_oldest(Bucket *bucket, const Key *key, uint64 state)
{
	uint64 oldest = PG_UINT64_MAX;

	for (int i = 0; i < SLOTS; i++)
		oldest = Min(oldest, (bucket->states[i] & HELD) | bucket->states[i] << 4 | i);
	if (oldest >= HELD)
		return false;
	bucket->floor = Max(bucket->floor, oldest >> 4);
	bucket->tags[oldest % 16] = key->tag;
	bucket->states[oldest % 16] = state;
	return true;
}

static inline uint64
process_bits(void)
{
	return (uint64) bloomx_process_number() << 32;
}

static inline bool
is_ours(const uint64 *hold)
{
	return hold && (*hold & PROCESS_MASK) == process_bits();
}

static inline BloomxSlotOutcome
try_in_group(BloomxAttempt *attempt, const Key *key, uint64 own_state)
{
	Found found = search(key->bucket, key);
	uint64 *hold = found.hold ? found.hold : find_displaced(key);

	if (Max(key->bucket->floor, found.mark ? *found.mark : 0) > attempt->change_number)
		return BLOOMX_KEY_CHANGED;
	attempt->holder = hold ? (TransactionId) *hold : InvalidTransactionId;
	if (hold && !is_ours(hold) && attempt->holder != attempt->ended)
		return BLOOMX_KEY_HELD;
	if (!attempt->takes || is_ours(hold))
		return BLOOMX_KEY_FREE;
	if (hold == NULL && key->group->held >= BUCKETS * SLOTS - !attempt->has_last_slot)
		return BLOOMX_GROUP_FULL;
	key->group->held += hold == NULL;
	if (hold)
		*hold = own_state;
	else if (unlikely(!replace_oldest(key->bucket, key, own_state)))
	{
		Bucket *other = key->group->buckets;

		while (!replace_oldest(other, key, own_state))
			other++;
		key->bucket->displaced++;
	}
	held++;
	is_crowding |=
		key->group->held +
			SPARED_PER_DOUBLING *
				pg_leftmost_one_pos64((held - held_and_written) / MIN_HELD_PER_RUN | 1) >
		BUCKETS * SLOTS;
	return BLOOMX_KEY_TAKEN;
}

/*
 * Asks about a key that has just been looked up, and may take it for the current
 * subtransaction.  It never waits.  The caller must release a key that it has taken.
 */
BloomxSlotOutcome
bloomx_try_key(BloomxAttempt *attempt)
{
	Key key = key_of(attempt->relid, attempt->hash);
	uint64 own_state =
		attempt->takes ? key.hold | process_bits() | GetCurrentTransactionId() : 0;

	SpinLockAcquire(&key.group->lock);

	BloomxSlotOutcome outcome = try_in_group(attempt, &key, own_state);

	SpinLockRelease(&key.group->lock);
	return outcome;
}

/*
 * Marks a key whose change is in the log and has been counted, or whose hold has rolled
 * back.  Others see a rollback before we get here, and one of them may have taken the slot
 * over.  Releasing that would let a third take the key too.  Cannot fail.
 */
void
bloomx_mark_key(Oid relid, uint64_t hash, bool releases)
{
	Key key = key_of(relid, hash);
	uint64 number = bloomx_change_number();

	SpinLockAcquire(&key.group->lock);

	Found found = search(key.bucket, &key);
	uint64 *hold = !releases ? NULL : found.hold ? found.hold : find_displaced(&key);

	if (is_ours(hold))
	{
		key.group->held--;
		key.bucket->displaced -= hold != found.hold;
		*hold = 0;
		found.mark = found.mark ? found.mark : found.hold;
	}
	if (found.mark)
		*found.mark = Max(*found.mark, number);
	else if (!replace_oldest(key.bucket, &key, number))
		key.bucket->floor = Max(key.bucket->floor, number);
	SpinLockRelease(&key.group->lock);
	held -= releases;
	held_and_written = Min(held_and_written, held);
}

static Oid
group_number(const BloomxAttempt *attempt)
{
	return (Oid) (key_of(attempt->relid, attempt->hash).group - groups());
}

/*
 * A group's last slot belongs to the holder of a lock, who must write its changes and
 * release their keys before it unlocks.  So an idle transaction cannot leave others
 * without a slot, and whoever waits for one is known to the deadlock detector.
 */
void
bloomx_lock_last_slot(BloomxAttempt *attempt)
{
	Assert(!attempt->has_last_slot);
	LockSharedObject(ExtensionRelationId, group_number(attempt), 1, ExclusiveLock);
	attempt->has_last_slot = true;
}

/* Does nothing unless the attempt has the lock. */
void
bloomx_unlock_last_slot(BloomxAttempt *attempt)
{
	if (attempt->has_last_slot)
		UnlockSharedObject(ExtensionRelationId, group_number(attempt), 1, ExclusiveLock);
	attempt->has_last_slot = false;
}

/* Call after writing all changes.  The keys of enclosing subtransactions are still held. */
void
bloomx_note_keys_written(void)
{
	held_and_written = held;
	is_crowding = false;
}

/* Is it time to write our changes?  Each subtransaction gets half of what is left. */
bool
bloomx_holds_too_many_keys(void)
{
	return is_crowding ||
		   held - held_and_written >
			   Max((MAX_HELD - Min(held_and_written, MAX_HELD)) / 2, MIN_HELD_PER_RUN);
}

/* Would a savepoint that is never released keep too many from being given up? */
bool
bloomx_holds_many_keys(void)
{
	return held > MAX_HELD / 8 * 3 && held > held_and_written;
}
