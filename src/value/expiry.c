/*
 * expiry.c
 *	  Giving up the copies that a connection no longer uses.
 *
 * A copy expires when it has not been used for a while, or sooner if another connection
 * wants the room.  This is also what frees the copies of values that others have
 * replaced or dropped.  An idle connection runs no code but signal handlers, so a timer
 * does it.  Its handler cannot free memory, but it can give the pages back to the
 * system.  It does so only between transactions, and the next use evicts what is left.
 */
#include "postgres.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "port/atomics.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "value/budget.h"
#include "value/cache.h"
#include "value/expiry.h"

/* A copy that has been idle for this long gives way to another connection's. */
#define YIELD_SECONDS 3

#define TICK_MILLISECONDS 1000

static int cache_timeout = 60;
static dlist_head *loaded;

/* The timer's handler leaves the copies alone while either of the first two is set. */
static volatile sig_atomic_t is_entered;
static volatile sig_atomic_t is_relisting;
static volatile sig_atomic_t uncounted_seconds;
static volatile sig_atomic_t any_expired;
static size_t page_bytes;
static MemoryContextCallback rollback_callback; /* has a function while it is registered */

/* Ages the copies, and gives up the pages of those that expire.  Safe in a handler. */
static void
expire_copies(void)
{
	int seconds = uncounted_seconds;
	int limit =
		bloomx_budget_is_wanted() ? Min(YIELD_SECONDS, cache_timeout) : cache_timeout;
	dlist_iter iter;

	uncounted_seconds = 0;
	dlist_foreach (iter, loaded)
	{
		BloomxCacheEntry *entry = dlist_container(BloomxCacheEntry, node, iter.cur);

		if (entry->has_expired || entry->borrowers > 0)
			continue;
		entry->idle_seconds = entry->idle_seconds < 0 ? 0 : entry->idle_seconds + seconds;
		if (entry->idle_seconds < limit)
			continue;

		char *first = (char *) TYPEALIGN(page_bytes, entry->filter.bytes);
		char *end =
			(char *) TYPEALIGN_DOWN(page_bytes, entry->filter.bytes + entry->filter.size);

		if (first < end)
			(void) madvise(first, end - first, MADV_DONTNEED);
		bloomx_budget_return(entry->filter.size);
		entry->has_expired = true;
		any_expired = true;
	}
}

static void
at_tick(void)
{
	int saved_errno = errno;

	uncounted_seconds++;
	if (!is_entered && !is_relisting)
		expire_copies();
	errno = saved_errno;
}

/* Runs the timer while there are copies.  Any error stops it, so it is checked often. */
static void
set_timer(void)
{
	static TimeoutId timer = MAX_TIMEOUTS;
	bool is_running = timer != MAX_TIMEOUTS && get_timeout_active(timer);

	if (is_running && dlist_is_empty(loaded))
		disable_timeout(timer, false);
	else if (!is_running && !dlist_is_empty(loaded))
	{
		if (timer == MAX_TIMEOUTS)
			timer = RegisterTimeout(USER_TIMEOUT, at_tick);
		enable_timeout_every(timer,
							 TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
														 TICK_MILLISECONDS),
							 TICK_MILLISECONDS);
	}
}

void
bloomx_expiry_suspend(void)
{
	is_entered = true;
	pg_compiler_barrier();
}

void
bloomx_expiry_mark_list(bool is_changing)
{
	pg_compiler_barrier();
	is_relisting = is_changing;
	pg_compiler_barrier();
}

void
bloomx_expiry_catch_up(void)
{
	Assert(is_entered);
	if (uncounted_seconds > 0)
		expire_copies();
}

bool
bloomx_expiry_take_news(void)
{
	bool has_news = any_expired;

	Assert(is_entered);
	any_expired = false;
	return has_news;
}

/* An error in a failed transaction stops the timer too, and no event follows that. */
static void
after_rollback(void *arg)
{
	rollback_callback.func = NULL;
	set_timer();
}

void
bloomx_expiry_resume(bool is_rollback)
{
	set_timer();
	if (is_rollback && TopTransactionContext && !rollback_callback.func)
	{
		rollback_callback.func = after_rollback;
		MemoryContextRegisterResetCallback(TopTransactionContext, &rollback_callback);
	}
	pg_compiler_barrier();
	is_entered = false;
}

void
bloomx_expiry_init(dlist_head *copies)
{
	loaded = copies;
	page_bytes = (size_t) sysconf(_SC_PAGESIZE);
	DefineCustomIntVariable("bloomx.cache_timeout",
							"Sets how long an unused copy of a stored bloom filter is kept.",
							NULL, &cache_timeout, cache_timeout, 1, INT_MAX / 2,
							PGC_USERSET, GUC_UNIT_S, NULL, NULL, NULL);
}
