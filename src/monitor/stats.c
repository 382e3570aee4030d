/*
 * stats.c
 *	  The counters of the view bloom_stats.
 *
 * A connection counts in its handle, and adds that to shared memory when its transaction
 * ends.  That memory has a fixed size, and is not told when a table is dropped.  So a
 * table may use one of a few slots, and takes the one that was used longest ago.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/spin.h"

#include "core/block.h"
#include "monitor/monitor.h"

#define SETS 512
#define SLOTS 16

typedef struct Slot
{
	Oid database;
	Oid relid; /* invalid in a free slot */
	TimestampTz used_at;
	BloomxStats stats;
} Slot;

typedef struct Set
{
	slock_t lock;
	Slot slots[SLOTS];
} Set;

static void
initialize(void *zeroes)
{
	for (int i = 0; i < SETS; i++)
		SpinLockInit(&((Set *) zeroes)[i].lock);
}

BloomxSharedPart bloomx_stats_part = {.size = SETS * sizeof(Set),
									  .initialize = initialize};

static Set *
set_of(Oid relid)
{
	return (Set *) bloomx_shared(&bloomx_stats_part) +
		   bloomx_mix((uint64) MyDatabaseId << 32 | relid) % SETS;
}

static bool
is_for(const Slot *slot, Oid relid)
{
	return slot->relid == relid && slot->database == MyDatabaseId;
}

/* The table's slot, or else the one that has gone unused for longest. */
static Slot *
slot_for(Set *set, Oid relid)
{
	Slot *oldest = set->slots;

	for (Slot *slot = set->slots; slot < set->slots + SLOTS; slot++)
	{
		if (is_for(slot, relid))
			return slot;
		oldest = slot->used_at < oldest->used_at ? slot : oldest;
	}
	return oldest;
}

/* Moves a connection's counts to the server's.  Cannot fail. */
void
bloomx_stats_add(Oid relid, int64 *counts)
{
	static const int64 none[BLOOMX_COUNTERS];
	TimestampTz now = GetCurrentStatementStartTimestamp();

	if (memcmp(counts, none, sizeof(none)) == 0)
		return;

	Set *set = set_of(relid);

	SpinLockAcquire(&set->lock);

	Slot *slot = slot_for(set, relid);

	if (!is_for(slot, relid))
		*slot = (Slot){.database = MyDatabaseId, .relid = relid, .stats.since = now};
	slot->used_at = now;
	for (int i = 0; i < BLOOMX_COUNTERS; i++)
		slot->stats.counts[i] += counts[i];
	SpinLockRelease(&set->lock);
	memset(counts, 0, sizeof(none));
}

/* The table's counters.  With `resets`, they then start again. */
BloomxStats
bloomx_stats_read(Oid relid, bool resets)
{
	Set *set = set_of(relid);

	SpinLockAcquire(&set->lock);

	Slot *slot = slot_for(set, relid);
	BloomxStats stats = is_for(slot, relid) ? slot->stats : (BloomxStats){0};

	if (resets && is_for(slot, relid))
		*slot = (Slot){0};
	SpinLockRelease(&set->lock);
	return stats;
}

/* The OIDs in this database that have counters, whether or not they still exist. */
List *
bloomx_tables_with_stats(void)
{
	Set *sets = bloomx_shared(&bloomx_stats_part);
	List *tables = NIL;

	for (Set *set = sets; set < sets + SETS; set++)
		for (int i = 0; i < SLOTS; i++)
		{
			SpinLockAcquire(&set->lock);

			Oid relid =
				set->slots[i].database == MyDatabaseId ? set->slots[i].relid : InvalidOid;

			SpinLockRelease(&set->lock);
			if (OidIsValid(relid))
				tables = lappend_oid(tables, relid);
		}
	return tables;
}
