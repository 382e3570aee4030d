/*
 * value_functions.c
 *	  Making, probing, adding to and describing one filter value.
 */
#include "postgres.h"

#include <math.h>

#include "utils/builtins.h"

#include "cache/cache.h"
#include "core/sizing.h"
#include "core/sort.h"
#include "keys/keys.h"

PG_FUNCTION_INFO_V1(bloomx_sql_new);
Datum
bloomx_sql_new(PG_FUNCTION_ARGS)
{
	BloomxShape shape = {0};
	BloomxFilter filter;

	/* Whole hashes need no n. */
	bloomx_require_argument(fcinfo, 1, "p");
	if (!PG_ARGISNULL(0) || PG_GETARG_FLOAT8(1) != 0)
	{
		bloomx_require_argument(fcinfo, 0, "n");
		shape = bloomx_value_shape(PG_GETARG_FLOAT8(0), PG_GETARG_FLOAT8(1));
	}
	bloomx_make_empty(&filter, shape, BLOOMX_KEY_NONE);
	return bloomx_filter_datum(&filter);
}

PG_FUNCTION_INFO_V1(bloomx_sql_estimate_bytes);
Datum
bloomx_sql_estimate_bytes(PG_FUNCTION_ARGS)
{
	BloomxShape shape =
		bloomx_make_shape(PG_GETARG_FLOAT8(0), PG_GETARG_FLOAT8(1), BLOOMX_MAX_N);

	PG_RETURN_INT64((int64) bloomx_estimate_bytes(shape) + VARHDRSZ);
}

static inline bool
contains(FunctionCallInfo fcinfo, int filter_argno, int key_argno)
{
	const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, key_argno);
	Datum value = bloomx_filter_argument(fcinfo, filter_argno);
	bool found;

	if (PG_ARGISNULL(key_argno))
		return false;

	uint64_t hash = kind->hash(PG_GETARG_DATUM(key_argno), BLOOMX_VALUE_SEED);

	bloomx_probe_value(value, kind->key_type, &hash, 1, &found);
	return found;
}

PG_FUNCTION_INFO_V1(bloomx_sql_contains);
Datum
bloomx_sql_contains(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(contains(fcinfo, 0, 1));
}

PG_FUNCTION_INFO_V1(bloomx_sql_contained);
Datum
bloomx_sql_contained(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(contains(fcinfo, 1, 0));
}

PG_FUNCTION_INFO_V1(bloomx_sql_contains_each);
Datum
bloomx_sql_contains_each(PG_FUNCTION_ARGS)
{
	const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, 1);
	Datum value = bloomx_filter_argument(fcinfo, 0);

	if (PG_ARGISNULL(1))
		PG_RETURN_NULL();

	BloomxKeyArray keys = bloomx_hash_array(kind, PG_GETARG_DATUM(1), BLOOMX_VALUE_SEED);
	bool *found = palloc(keys.count);

	bloomx_probe_value(value, kind->key_type, keys.hashes, keys.count, found);
	return bloomx_answer_array(&keys, found, false);
}

static bool
all_answers_are(bool answer, BloomxReader *reader, const uint64_t *hashes, size_t count)
{
	bool found = answer;

	for (size_t i = 0; i < count && found == answer; i++)
		bloomx_probe(reader, &hashes[i], 1, &found);
	return found == answer;
}

/*
 * If nothing is new, returns the argument itself.  An UPDATE then finds the
 * TOAST pointer unchanged and does not write the filter again.
 */
static Datum
add(Datum value, const BloomxKeyKind *kind, uint64_t *hashes, size_t count)
{
	BloomxReader *reader = bloomx_reader_open(value, NULL);
	BloomxFilter result;

	bloomx_check_key_type(bloomx_reader_header(reader)->key_type, kind->key_type);
	if (count <= BLOOMX_BULK_PROBES && all_answers_are(true, reader, hashes, count))
		return value;
	if (!bloomx_add_to_stored(&result, reader, kind->key_type, hashes, count, 1))
		return value;
	return bloomx_filter_datum(&result);
}

/* As add() does, returns the argument itself if nothing changes. */
static Datum
remove_hashes(Datum value, const BloomxKeyKind *kind, uint64_t *hashes, size_t count)
{
	BloomxReader *reader = bloomx_reader_open(value, NULL);
	BloomxFilter filter, result;

	bloomx_check_can_remove(bloomx_reader_header(reader)->shape.p);
	bloomx_check_key_type(bloomx_reader_header(reader)->key_type, kind->key_type);
	if (count <= BLOOMX_BULK_PROBES && all_answers_are(false, reader, hashes, count))
		return value;
	bloomx_reader_whole(reader, &filter);
	count = bloomx_keep_reported(&filter, hashes, bloomx_sort_unique(hashes, count));
	if (count == 0)
		return value;
	bloomx_remove(&result, &filter, hashes, count);
	return bloomx_filter_datum(&result);
}

typedef Datum (*Change)(Datum value, const BloomxKeyKind *kind, uint64_t *hashes,
						size_t count);

static Datum
change_by_key(FunctionCallInfo fcinfo, Change change)
{
	const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, 1);
	Datum value = bloomx_filter_argument(fcinfo, 0);

	if (PG_ARGISNULL(1))
		return value;
	return change(value, kind,
				  &(uint64_t){kind->hash(PG_GETARG_DATUM(1), BLOOMX_VALUE_SEED)}, 1);
}

static Datum
change_by_array(FunctionCallInfo fcinfo, Change change)
{
	const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, 1);
	Datum value = bloomx_filter_argument(fcinfo, 0);

	if (PG_ARGISNULL(1))
		return value;

	BloomxKeyArray keys = bloomx_hash_array(kind, PG_GETARG_DATUM(1), BLOOMX_VALUE_SEED);

	return change(value, kind, keys.hashes, keys.count);
}

PG_FUNCTION_INFO_V1(bloomx_sql_add);
Datum
bloomx_sql_add(PG_FUNCTION_ARGS)
{
	return change_by_key(fcinfo, add);
}

PG_FUNCTION_INFO_V1(bloomx_sql_add_all);
Datum
bloomx_sql_add_all(PG_FUNCTION_ARGS)
{
	return change_by_array(fcinfo, add);
}

PG_FUNCTION_INFO_V1(bloomx_sql_remove);
Datum
bloomx_sql_remove(PG_FUNCTION_ARGS)
{
	return change_by_key(fcinfo, remove_hashes);
}

PG_FUNCTION_INFO_V1(bloomx_sql_remove_all);
Datum
bloomx_sql_remove_all(PG_FUNCTION_ARGS)
{
	return change_by_array(fcinfo, remove_hashes);
}

/* A hash list has its count in its header, so no more of it is read. */
static void
read_for_summary(BloomxFilter *filter, Datum value)
{
	bloomx_read_header(filter, value, palloc(BLOOMX_MAX_HEADER_BYTES));
	if (!bloomx_is_hash_list(filter))
		bloomx_read_whole(filter, value);
}

PG_FUNCTION_INFO_V1(bloomx_sql_count);
Datum
bloomx_sql_count(PG_FUNCTION_ARGS)
{
	BloomxFilter filter;

	read_for_summary(&filter, PG_GETARG_DATUM(0));
	PG_RETURN_INT64(llround(bloomx_summarize(&filter).keys));
}

/* The columns of bloom_info() that can be null. */
enum
{
	INFO_CAPACITY = 1,
	INFO_P = 2,
	INFO_KEY_TYPE = 6
};

PG_FUNCTION_INFO_V1(bloomx_sql_info);
Datum
bloomx_sql_info(PG_FUNCTION_ARGS)
{
	BloomxFilter filter;

	read_for_summary(&filter, PG_GETARG_DATUM(0));

	BloomxSummary summary = bloomx_summarize(&filter);
	Datum values[] = {
		Int64GetDatum(llround(summary.keys)),
		Int64GetDatum((int64) summary.capacity),
		Float8GetDatum(filter.shape.p),
		Float8GetDatum(summary.rate),
		Int64GetDatum((int64) filter.size + VARHDRSZ),
		Int32GetDatum(filter.layer_count),
		CStringGetTextDatum(bloomx_key_type_name(filter.key_type)),
	};
	bool nulls[lengthof(values)] = {
		[INFO_CAPACITY] = bloomx_is_hash_list(&filter),
		[INFO_P] = bloomx_is_shapeless(&filter) && filter.shape.p == 0,
		[INFO_KEY_TYPE] = filter.key_type == BLOOMX_KEY_NONE,
	};

	return bloomx_row_result(fcinfo, values, nulls);
}
