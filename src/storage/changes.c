/*
 * changes.c
 *	  Counting the writes to filter tables, for those who keep what they have read.
 *
 * A writer counts a change after its rows are written, and before it commits.  A reader
 * notes the counts before it takes its snapshot.  So while they stay the same, the reader
 * has every row that has committed since, as a visible or as an unseen one.  No count is
 * raised at the commit, since COMMIT PREPARED runs no code of bloomx.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "port/atomics.h"

#include "storage/rows.h"

/* Tables can share a counter, which only makes their readers read again. */
#define COUNTERS 1024

typedef struct Changes
{
	pg_atomic_uint64 number;
	pg_atomic_uint32 of_table[BLOOMX_CHANGES][COUNTERS];
} Changes;

BloomxOwnWrites bloomx_own_writes;

static void
initialize(void *zeroes)
{
	Changes *fresh = zeroes;

	pg_atomic_init_u64(&fresh->number, 1);
	for (int kind = 0; kind < BLOOMX_CHANGES; kind++)
		for (int i = 0; i < COUNTERS; i++)
			pg_atomic_init_u32(&fresh->of_table[kind][i], 0);
}

BloomxSharedPart bloomx_changes_part = {.size = sizeof(Changes),
										.initialize = initialize};

static inline Changes *
changes(void)
{
	return bloomx_shared(&bloomx_changes_part);
}

static inline pg_atomic_uint32 *
counter(Oid relid, BloomxChange kind)
{
	return &changes()->of_table[kind][(MyDatabaseId * 521 + relid) % COUNTERS];
}

/* Rises with each change to any filter table in the server. */
uint64
bloomx_change_number(void)
{
	return pg_atomic_read_u64(&changes()->number);
}

uint32
bloomx_changes_to(Oid relid, BloomxChange kind)
{
	pg_read_barrier();
	return pg_atomic_read_u32(counter(relid, kind));
}

void
bloomx_count_change(Oid relid, BloomxChange kind)
{
	pg_atomic_fetch_add_u64(&changes()->number, 1);
	pg_atomic_fetch_add_u32(counter(relid, kind), 1);
}

void
bloomx_count_own_write(CommandId seen_from)
{
	bloomx_own_writes.count++;
	bloomx_own_writes.seen_from = Max(bloomx_own_writes.seen_from, seen_from);
	bloomx_own_writes.last_in =
		Max(bloomx_own_writes.last_in, GetCurrentSubTransactionId());
}
