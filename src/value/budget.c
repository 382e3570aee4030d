/*
 * budget.c
 *	  The count of the bytes that all connections hold in copies of stored filters.
 *
 * Only the count is shared.  The copies are private, because dynamic shared memory
 * seldom gets huge pages, and a container may have only 64 MB of it.
 */
#include "postgres.h"

#include <signal.h>
#include <time.h>

#include "port/atomics.h"
#include "utils/guc.h"

#include "shared_memory.h"
#include "value/budget.h"

/* A request for room stands long enough for every connection's timer to see it. */
#define REQUEST_SECONDS 3

typedef struct Budget
{
	pg_atomic_uint64 bytes;
	pg_atomic_uint32 asked_at; /* the low bits of time() */
} Budget;

static int total_cache_size = 512 * 1024;

static Budget *budget;
static volatile size_t held;

static void
initialize(void *memory)
{
	Budget *fresh = memory;

	pg_atomic_init_u64(&fresh->bytes, 0);
	pg_atomic_init_u32(&fresh->asked_at, 0);
}

/* Copies may still be freed after the shared memory is gone, so count those apart. */
static void
leave(dsm_segment *segment, Datum arg)
{
	static Budget own;
	Budget *shared = budget;
	sigset_t all, before;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	initialize(&own);
	pg_atomic_write_u64(&own.bytes, held);
	pg_atomic_fetch_sub_u64(&shared->bytes, (int64) held);
	budget = &own;
	sigprocmask(SIG_SETMASK, &before, NULL);
}

static void
attach(void)
{
	if (likely(budget))
		return;
	budget =
		bloomx_shared_memory("bloomx cache budget", sizeof(Budget), initialize, leave);
}

static size_t
total_limit(void)
{
	return (size_t) total_cache_size * 1024;
}

size_t
bloomx_budget_share(void)
{
	attach();

	uint64 others = pg_atomic_read_u64(&budget->bytes) - held;

	return total_limit() - Min(others, total_limit());
}

bool
bloomx_budget_take(size_t bytes, bool must)
{
	attach();

	uint64 total = pg_atomic_read_u64(&budget->bytes);

	do
	{
		if (!must && total + bytes > total_limit())
			return false;
	} while (!pg_atomic_compare_exchange_u64(&budget->bytes, &total, total + bytes));
	held += bytes;
	return true;
}

void
bloomx_budget_return(size_t bytes)
{
	Assert(budget && bytes <= held);
	held -= bytes;
	pg_atomic_fetch_sub_u64(&budget->bytes, (int64) bytes);
}

void
bloomx_budget_ask(size_t bytes)
{
	uint32 now = (uint32) time(NULL);

	attach();

	/* The others cannot help if they hold nothing, or if it would never fit. */
	if (pg_atomic_read_u64(&budget->bytes) > held && bytes <= total_limit() &&
		pg_atomic_read_u32(&budget->asked_at) != now)
		pg_atomic_write_u32(&budget->asked_at, now);
}

bool
bloomx_budget_is_wanted(void)
{
	return budget &&
		   (uint32) time(NULL) - pg_atomic_read_u32(&budget->asked_at) <= REQUEST_SECONDS;
}

void
bloomx_budget_init(void)
{
	DefineCustomIntVariable("bloomx.total_cache_size",
							"Sets the most memory that all connections together use for copies of stored bloom filters.",
							NULL, &total_cache_size, total_cache_size, 0, MAX_KILOBYTES,
							PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
}
