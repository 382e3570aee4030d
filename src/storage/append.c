/*
 * append.c
 *	  Numbering the rows of a log, and knowing how much it has grown.  Nobody waits here.
 *
 * Numbers come from a counter in shared memory, so rows can be inserted out of order.  A
 * manifest hides every lower row that it does not list.  So a process announces its number
 * until the row is inserted, and a manifest lists the announced numbers too.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/spin.h"

#include "compat.h"
#include "storage/rows.h"

/* Tables that have the same place take it from each other, and then ask their rows. */
#define PLACES 4096

/* Upkeep is considered once the log has grown by so many runs, or by so many counts. */
#define RUNS_BETWEEN_UPKEEP 32
#define COUNTS_BETWEEN_UPKEEP 4096

typedef struct LogEnd
{
	slock_t lock;
	uint32 takeovers;
	uint64 table;
	int64 last_entry;
	uint32 new_runs; /* since upkeep was last considered */
	uint32 new_counts;
} LogEnd;

typedef struct Announcement
{
	pg_atomic_uint64 table;
	pg_atomic_uint64 entry; /* 0 between appends */
} Announcement;

typedef struct Appends
{
	LogEnd ends[PLACES];
	Announcement announcements[FLEXIBLE_ARRAY_MEMBER];
} Appends;

static bool has_announced;

static void
initialize(void *zeroes)
{
	Appends *fresh = zeroes;

	for (int i = 0; i < PLACES; i++)
		SpinLockInit(&fresh->ends[i].lock);
	for (int i = 0; i < MaxBackends; i++)
	{
		pg_atomic_init_u64(&fresh->announcements[i].table, 0);
		pg_atomic_init_u64(&fresh->announcements[i].entry, 0);
	}
}

BloomxSharedPart bloomx_append_part = {.size = sizeof(Appends),
									   .size_per_process = sizeof(Announcement),
									   .initialize = initialize};

static inline Appends *
appends(void)
{
	return bloomx_shared(&bloomx_append_part);
}

static inline uint64
table_key(Oid relid)
{
	return (uint64) MyDatabaseId << 32 | relid;
}

static inline LogEnd *
end_of(Oid relid)
{
	return &appends()->ends[(MyDatabaseId * 521 + relid) % PLACES];
}

/*
 * Appends to `entries`, as uint64s, the numbers that have been taken and whose rows may be
 * still to come.  Call it before scanning the log, or a row could be inserted in between.
 */
void
bloomx_list_announced(Oid relid, StringInfo entries)
{
	Announcement *all = appends()->announcements;

	for (Announcement *other = all; other < all + MaxBackends; other++)
	{
		uint64 entry = pg_atomic_read_u64(&other->entry);

		if (entry == 0)
			continue;
		pg_read_barrier();

		bool is_for_table = pg_atomic_read_u64(&other->table) == table_key(relid);

		/* If the process has gone on to another table, its row is in place by now. */
		pg_read_barrier();
		if (is_for_table && pg_atomic_read_u64(&other->entry) == entry)
			appendBinaryStringInfo(entries, (const char *) &entry, sizeof(entry));
	}
	pg_memory_barrier();
}

/* After a restart, this puts the counter above prepared rows and above dead ones. */
static int64
highest_in_use(const BloomxTable *table)
{
	StringInfoData announced;

	initStringInfo(&announced);
	bloomx_list_announced(table->relid, &announced);

	int64 highest = bloomx_highest_entry(table, BLOOMX_LOG_BUCKET);

	if (highest < 0 || highest > PG_INT64_MAX / 2)
		bloomx_report_damage(table->relid, "A row of its log has an impossible number.");
	for (size_t i = 0; i < announced.len / sizeof(int64); i++)
		highest = Max(highest, ((int64 *) announced.data)[i]);
	return highest - highest % BLOOMX_LOG_KINDS;
}

/* The lock is held, so whoever takes a higher number also finds the announcement. */
static int64
take_number(LogEnd *end, int64 highest, size_t counts)
{
	Announcement *own = &appends()->announcements[bloomx_process_number()];

	end->last_entry = Max(end->last_entry, highest) + BLOOMX_LOG_KINDS;
	end->new_runs += end->new_runs < PG_UINT32_MAX;
	end->new_counts = (uint32) Min(end->new_counts + counts, COUNTS_BETWEEN_UPKEEP);
	pg_atomic_write_u64(&own->table, end->table);
	pg_write_barrier();
	pg_atomic_write_u64(&own->entry, end->last_entry);
	has_announced = true;
	return end->last_entry;
}

/*
 * The entry for a run of so many counts.  Call bloomx_end_append() once it is inserted.
 * Pass `asks_rows` unless the table is known to have no row that came in another way than
 * this, as by a restore or by the rollback of a TRUNCATE.
 */
int64
bloomx_begin_append(const BloomxTable *table, size_t counts, bool asks_rows)
{
	LogEnd *end = end_of(table->relid);
	uint64 key = table_key(table->relid);
	uint32 takeovers = 0;
	int64 entry = 0;

	bloomx_end_append();
	for (int64 highest = -1;; highest = highest_in_use(table))
	{
		SpinLockAcquire(&end->lock);

		/* After another takeover, rows may have come that our look at them has missed. */
		if (end->table != key && highest >= 0 && end->takeovers == takeovers)
		{
			end->takeovers++;
			end->table = key;
			end->last_entry = end->new_runs = 0;
			end->new_counts = COUNTS_BETWEEN_UPKEEP;
		}
		if (end->table == key && (highest >= 0 || !asks_rows))
			entry = take_number(end, highest, counts);
		takeovers = end->takeovers;
		SpinLockRelease(&end->lock);
		if (entry != 0)
			return entry;
	}
}

/* Call it after an error too.  Cannot fail. */
void
bloomx_end_append(void)
{
	if (!has_announced)
		return;
	pg_memory_barrier();
	pg_atomic_write_u64(&appends()->announcements[bloomx_process_number()].entry, 0);
	has_announced = false;
}

/* Has the log grown enough for upkeep to be considered?  `resets` says that it now is. */
bool
bloomx_log_has_grown(Oid relid, bool resets)
{
	LogEnd *end = end_of(relid);

	SpinLockAcquire(&end->lock);

	bool is_known = end->table == table_key(relid);
	bool has_grown = !is_known || end->new_runs >= RUNS_BETWEEN_UPKEEP ||
					 end->new_counts >= COUNTS_BETWEEN_UPKEEP;

	if (is_known && resets)
		end->new_runs = end->new_counts = 0;
	SpinLockRelease(&end->lock);
	return has_grown;
}

/* An entry that the newest manifest is likely to be above, or 0.  It is only a hint. */
int64
bloomx_recent_entry(Oid relid)
{
	LogEnd *end = end_of(relid);

	SpinLockAcquire(&end->lock);

	int64 entry =
		end->table == table_key(relid)
			? end->last_entry -
				  ((int64) end->new_runs + RUNS_BETWEEN_UPKEEP + 1) * BLOOMX_LOG_KINDS
			: 0;

	SpinLockRelease(&end->lock);
	return Max(entry, 0);
}
