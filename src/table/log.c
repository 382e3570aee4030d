/*
 * log.c
 *	  Writing hashes to the log, for bloom_remember and for tracked inserts.
 *
 * A writer puts its hashes in front of a row that the bucket already has.  That
 * is a HOT update: no index entry, little WAL, and a page that prunes itself.
 * If no row is free it inserts another, so writers never wait for a row.
 *
 * The log row is also bloom_remember's claim.  A writer sees rows that others
 * have not committed yet, and if one holds its key it waits for the outcome, as
 * it would at a unique index.  Looking and writing are made one step by a lock
 * on the bucket that is held for just that long.  Every writer takes it, since
 * a row that moved during the look could be missed.  An uncommitted row that its
 * own transaction has since folded stays visible until that transaction ends.
 *
 * Keys are claimed in the order of their routes, so two arrays cannot deadlock.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "core/sort.h"
#include "keys/keys.h"
#include "table/seen.h"
#include "table/write.h"
#include "value/errors.h"

/*
 * More hashes than this get a row of their own.  They come from a batch that
 * touches every bucket, and whose updates would double the log until it commits.
 */
#define MAX_APPENDED_HASHES 7

/* What is known of a key.  Later values take precedence. */
typedef enum Sighting
{
	UNSEEN,
	SEEN_IN_PROGRESS,
	SEEN_TOO_NEW,
	SEEN
} Sighting;

/* The keys of one bucket, and what a look at the table found. */
typedef struct Bucket
{
	int32 segment;
	int32 number;
	const uint64_t *routes;
	size_t count;
	Sighting *sightings;
	TransactionId *writers; /* of the keys that are SEEN_IN_PROGRESS */

	/* the emptiest row that hashes can be added to, if spare_count > 0 */
	BloomxRow spare;
	size_t spare_count;
	uint64_t spare_hashes[BLOOMX_MAX_ROW_HASHES];
} Bucket;

/* Opens a table for writing.  Its first keys decide its key type. */
void
bloomx_open_for_keys(BloomxTable *table, Oid relid, LOCKMODE lock, BloomxKeyType key_type)
{
	BloomxRow metadata;

	bloomx_table_open(table, relid, lock, NULL);
	for (bloomx_read_layout(table, &metadata); table->layout.key_type == BLOOMX_KEY_NONE;
		 bloomx_read_layout(table, &metadata))
	{
		BloomxFilter blank;

		bloomx_make_exact(&blank, table->layout.shape, key_type, NULL, 0);
		bloomx_set_row_filter(&metadata, &blank);
		bloomx_table_release_pages(table);
		CommandCounterIncrement();
		bloomx_update_row(table, &metadata);
	}
	bloomx_check_key_type(table->layout.key_type, key_type);
}

static void
note_sighting(Bucket *bucket, size_t key, const BloomxRow *row)
{
	Sighting sighting = row->is_too_new ? SEEN_TOO_NEW : SEEN;

	if (TransactionIdIsValid(row->pending))
	{
		sighting = SEEN_IN_PROGRESS;
		bucket->writers[key] = row->pending;
	}
	bucket->sightings[key] = Max(bucket->sightings[key], sighting);
}

static void
look_in_row(BloomxTable *table, Bucket *bucket, const BloomxRow *row)
{
	uint64_t hashes[BLOOMX_MAX_ROW_HASHES];
	size_t count = bloomx_row_hashes(table, row, hashes);

	for (size_t i = 0; i < count; i++)
	{
		uint64 route = bloomx_swap_halves(hashes[i]);
		size_t key = bucket->count == 1
						 ? 0
						 : bloomx_lower_bound(bucket->routes, bucket->count, route);

		if (key < bucket->count && bucket->routes[key] == route)
			note_sighting(bucket, key, row);
	}

	/* Updating our own row again and again would leave copies that nothing can prune. */
	if (bloomx_row_is_free(row) && !row->is_own &&
		(bucket->spare_count == 0 || count < bucket->spare_count))
	{
		bucket->spare = *row;
		bucket->spare_count = count;
		memcpy(bucket->spare_hashes, hashes, count * sizeof(uint64));
	}
}

static bool
spare_can_take(const Bucket *bucket, size_t count)
{
	return bucket->spare_count > 0 && count <= MAX_APPENDED_HASHES &&
		   bucket->spare_count + count <= BLOOMX_MAX_ROW_HASHES;
}

/*
 * A claim must look at every row.  Other writers need only one with room, most
 * likely the one that their probe has just met: a hash logged twice does no harm.
 */
static void
look_in_log(BloomxTable *table, Bucket *bucket, bool is_claim)
{
	BloomxRow row;

	memset(bucket->sightings, 0, bucket->count * sizeof(Sighting));
	bucket->spare_count = 0;
	if (!is_claim &&
		bloomx_fetch_recent_row(table, bucket->segment, bucket->number, &row))
		look_in_row(table, bucket, &row);
	if (spare_can_take(bucket, bucket->count))
		return;
	bloomx_scan_buckets(table, bucket->segment, bucket->number, bucket->number);
	while (bloomx_next_row(table, &row))
		look_in_row(table, bucket, &row);
}

/* Must follow look_in_log(): hashes that a fold took from there are here by now. */
static void
look_in_segment(BloomxTable *table, Bucket *bucket)
{
	uint64_t *hashes = memcpy(palloc(bucket->count * sizeof(uint64)), bucket->routes,
							  bucket->count * sizeof(uint64));
	bool *found = palloc(bucket->count);
	BloomxReader *reader;
	BloomxRow row;

	bloomx_swap_all(hashes, bucket->count);
	bloomx_fetch_segment(table, bucket->segment, &row);
	bloomx_open_segment(&reader, RelationGetRelid(table->relation), &row, bucket->count);
	bloomx_probe(reader, hashes, bucket->count, found);
	for (size_t key = 0; key < bucket->count; key++)
		if (found[key])
			note_sighting(bucket, key, &row);
}

/* `hashes` has room for the spare row's after its own. */
static void
append(BloomxTable *table, Bucket *bucket, uint64_t *hashes, size_t count)
{
	BloomxRow row = {.segment = bucket->segment, .bucket = bucket->number};

	if (count > 0 && spare_can_take(bucket, count))
	{
		/* With the old hashes last, WAL records only the new ones. */
		memcpy(hashes + count, bucket->spare_hashes,
			   bucket->spare_count * sizeof(uint64));
		bloomx_set_row_hashes(&bucket->spare, hashes, count + bucket->spare_count);
		if (bloomx_try_lock_row(table, &bucket->spare) &&
			bloomx_update_row(table, &bucket->spare))
			return;
	}
	for (size_t done = 0; done < count; done += BLOOMX_MAX_ROW_HASHES)
	{
		/* Random, not the transaction id, which means nothing after a restore. */
		row.entry = pg_prng_int64(&pg_global_prng_state);
		bloomx_set_row_hashes(&row, hashes + done,
							  Min(count - done, BLOOMX_MAX_ROW_HASHES));
		bloomx_insert_row(table, &row);
	}
}

static TransactionId
writer_to_wait_for(const Bucket *bucket)
{
	for (size_t key = 0; key < bucket->count; key++)
		if (bucket->sightings[key] == SEEN_IN_PROGRESS)
			return bucket->writers[key];
	return InvalidTransactionId;
}

/* As ON CONFLICT DO NOTHING does, refuse to act on a key that our snapshot lacks. */
static void
check_in_snapshot(BloomxTable *table, uint64_t route)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	bool found;

	bloomx_probe_batch(RelationGetRelid(table->relation), snapshot,
					   table->layout.key_type, &(BloomxBatch){&route, &found, 1});
	UnregisterSnapshot(snapshot);
	if (!found)
		bloomx_report_concurrent_change(table);
}

/* Returns how many hashes it wrote. */
static size_t
write_bucket(BloomxTable *table, Bucket *bucket, uint32 slot, bool *is_new)
{
	uint64_t *hashes = palloc((bucket->count + BLOOMX_MAX_ROW_HASHES) * sizeof(uint64));
	size_t count = 0;
	ItemPointerData lock;

	/* No real row has this offset. */
	ItemPointerSet(&lock, slot, MaxOffsetNumber);
	for (;;)
	{
		LockTuple(table->relation, &lock, ExclusiveLock);
		look_in_log(table, bucket, is_new != NULL);
		if (is_new == NULL)
			break;
		look_in_segment(table, bucket);

		TransactionId writer = writer_to_wait_for(bucket);

		if (!TransactionIdIsValid(writer))
			break;
		UnlockTuple(table->relation, &lock, ExclusiveLock);
		bloomx_table_release_pages(table);
		XactLockTableWait(writer, NULL, NULL, XLTW_None);
	}

	/* A tracked insert relies only on a row that its own later probes will see. */
	for (size_t key = 0; key < bucket->count; key++)
		if (is_new ? bucket->sightings[key] == UNSEEN : bucket->sightings[key] != SEEN)
			hashes[count++] = bloomx_swap_halves(bucket->routes[key]);
	append(table, bucket, hashes, count);
	UnlockTuple(table->relation, &lock, ExclusiveLock);

	for (size_t key = 0; is_new && key < bucket->count; key++)
	{
		is_new[key] = bucket->sightings[key] == UNSEEN;
		if (bucket->sightings[key] == SEEN_TOO_NEW)
			check_in_snapshot(table, bucket->routes[key]);
	}
	return count;
}

/* The routes all belong to one segment. */
static size_t
write_segment(BloomxTable *table, const uint64_t *routes, size_t count, bool *is_new)
{
	uint32 buckets = bloomx_buckets_per_segment(&table->layout);
	uint32 slots = table->layout.segments * buckets;
	size_t logged = 0;
	Bucket bucket;

	bucket.sightings = palloc(count * sizeof(Sighting));
	bucket.writers = palloc(count * sizeof(TransactionId));
	for (size_t at = 0; at < count; at += bucket.count)
	{
		uint32 slot = bloomx_scale(routes[at], slots);

		bucket.segment = (int32) (slot / buckets);
		bucket.number = (int32) (slot % buckets);
		bucket.routes = routes + at;
		bucket.count = bloomx_group_size(routes + at, count - at, slots);
		logged += write_bucket(table, &bucket, slot, is_new ? is_new + at : NULL);
	}
	return logged;
}

/*
 * Adds distinct keys.  With `is_new`, claims them and says which were new.
 * Without, never waits for another transaction.
 */
void
bloomx_log_routes(Oid relid, BloomxKeyType key_type, const uint64_t *sorted_routes,
				  size_t count, bool *is_new)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bloomx log", ALLOCSET_DEFAULT_SIZES);
	BloomxTable table;

	bloomx_open_for_keys(&table, relid, RowExclusiveLock, key_type);

	MemoryContext caller = MemoryContextSwitchTo(memory);

	for (size_t at = 0, size; at < count; at += size)
	{
		size = bloomx_group_size(sorted_routes + at, count - at, table.layout.segments);

		size_t logged =
			write_segment(&table, sorted_routes + at, size, is_new ? is_new + at : NULL);

		bloomx_consider_folding(&table,
								(int32) bloomx_scale(sorted_routes[at],
													 table.layout.segments),
								logged);
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(caller);
	bloomx_table_close(&table);
	MemoryContextDelete(memory);
}

/* The answer tells what the table holds, so remembering needs SELECT too. */
static Oid
writable_filter_argument(FunctionCallInfo fcinfo)
{
	bloomx_require_argument(fcinfo, 0, "filter");
	bloomx_check_access(PG_GETARG_OID(0), ACL_SELECT | ACL_INSERT);
	PreventCommandIfReadOnly("bloom_remember()");
	PreventCommandIfParallelMode("bloom_remember()");
	return PG_GETARG_OID(0);
}

PG_FUNCTION_INFO_V1(bloomx_sql_remember);
Datum
bloomx_sql_remember(PG_FUNCTION_ARGS)
{
	const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, 1);
	Oid relid = writable_filter_argument(fcinfo);
	bool is_new = true;

	if (!PG_ARGISNULL(1))
		bloomx_log_routes(relid, kind->key_type,
						  &(uint64_t){bloomx_swap_halves(kind->hash(PG_GETARG_DATUM(1)))},
						  1, &is_new);
	PG_RETURN_BOOL(is_new);
}

PG_FUNCTION_INFO_V1(bloomx_sql_remember_each);
Datum
bloomx_sql_remember_each(PG_FUNCTION_ARGS)
{
	const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, 1);
	Oid relid = writable_filter_argument(fcinfo);

	if (PG_ARGISNULL(1))
		PG_RETURN_NULL();

	BloomxKeyArray keys = bloomx_hash_array(kind, PG_GETARG_DATUM(1));
	BloomxBatch batch = bloomx_make_batch(keys.hashes, keys.count);

	if (batch.count > 0)
		bloomx_log_routes(relid, kind->key_type, batch.routes, batch.count,
						  batch.answers);
	return bloomx_answer_array(&keys,
							   bloomx_spread_answers(&batch, keys.hashes, keys.count,
													 true),
							   true);
}
