/*
 * setops.c
 *	  bloom_union, bloom_union_agg and bloom_intersect.
 */
#include "postgres.h"

#include "core/host.h"
#include "value/value.h"

#define GROWTH_HINT "Build both with an n large enough that they do not grow."

static void
check_combined(BloomxStatus status, const BloomxFilter *a, const BloomxFilter *b)
{
	if (status == BLOOMX_KEY_TYPES_DIFFER)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cannot combine bloom filters of %s keys and %s keys",
					   bloomx_key_type_name(a->key_type),
					   bloomx_key_type_name(b->key_type)),
				errhint("Cast the keys to one type when building the filters."));
	if (status == BLOOMX_FORMATS_DIFFER)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg(
					"cannot combine a bloom filter of whole hashes with one of Bloom bits"),
				errdetail("One has p = %s, the other p = %s.",
						  bloomx_format_p(a->shape.p), bloomx_format_p(b->shape.p)),
				errhint(
					"Build both with the same p, or add the keys of one to the other with bloom_add_all()."));
	if (status == BLOOMX_TOO_LARGE)
		bloomx_check_added(status, a, a->key_type);
	if (status == BLOOMX_SHAPES_DIFFER)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot combine bloom filters of different shapes"),
				errdetail("One has n = %llu and p = %s, the other n = %llu and p = %s.",
						  (unsigned long long) a->shape.n, bloomx_format_p(a->shape.p),
						  (unsigned long long) b->shape.n, bloomx_format_p(b->shape.p)),
				errhint(
					"Build both with the same n and p: bloom_agg(key, n, p) or bloom_new(n, p)."));
	if (status == BLOOMX_LAYERS_DIFFER)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot unite bloom filters that have grown differently"),
				errdetail("Both were built for n = %llu, but added layers of different sizes.",
						  (unsigned long long) a->shape.n),
				errhint(GROWTH_HINT));
	if (status != BLOOMX_OK)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot intersect a bloom filter that has grown"),
				errdetail("It has %d layers, and a key may be in any of them.",
						  Max(a->layer_count, b->layer_count)),
				errhint(GROWTH_HINT));
}

/* Works in the current memory context, where the target's bytes must be. */
static void
unite(BloomxFilter *target, const BloomxFilter *other)
{
	check_combined(bloomx_union_into(target, other), target, other);
}

static Datum
finish_union(BloomxFilter *filter)
{
	if (bloomx_check_rate(filter) != BLOOMX_OK)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("union of bloom filters would not keep p = %s",
					   bloomx_format_p(filter->shape.p)),
				errdetail("It holds about %.0f distinct keys, and the filters were built for n = %llu.",
						  bloomx_summarize(filter).keys,
						  (unsigned long long) filter->shape.n),
				errhint(
					"Build each filter with n for the keys of all of them, or add the keys with bloom_add_all(), which grows the filter."));
	bloomx_seal(filter);
	return bloomx_filter_datum(filter);
}

PG_FUNCTION_INFO_V1(bloomx_sql_union);
Datum
bloomx_sql_union(PG_FUNCTION_ARGS)
{
	uint8 headers[2][BLOOMX_MAX_HEADER_BYTES];
	BloomxFilter a, b, result;

	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
	{
		fcinfo->isnull = PG_ARGISNULL(0) && PG_ARGISNULL(1);
		return PG_GETARG_DATUM(PG_ARGISNULL(0) ? 1 : 0);
	}

	/* Refuse a mismatch, and pass a filter by an empty batch, without reading it. */
	bloomx_read_header(&a, PG_GETARG_DATUM(0), headers[0]);
	bloomx_read_header(&b, PG_GETARG_DATUM(1), headers[1]);
	check_combined(bloomx_check_compatible(&a, &b), &a, &b);
	if (Max(a.size, b.size) > BLOOMX_FIXED_HEADER_BYTES &&
		Min(a.size, b.size) == BLOOMX_FIXED_HEADER_BYTES)
		return PG_GETARG_DATUM(a.size > b.size ? 0 : 1);

	bloomx_read_whole(&a, PG_GETARG_DATUM(0));
	bloomx_read_whole(&b, PG_GETARG_DATUM(1));
	bloomx_copy(&result, &a);
	unite(&result, &b);
	return finish_union(&result);
}

PG_FUNCTION_INFO_V1(bloomx_sql_intersect);
Datum
bloomx_sql_intersect(PG_FUNCTION_ARGS)
{
	BloomxFilter a, b, result;

	bloomx_read_whole(&a, bloomx_filter_argument(fcinfo, 0));
	bloomx_read_whole(&b, bloomx_filter_argument(fcinfo, 1));
	check_combined(bloomx_intersect(&result, &a, &b), &a, &b);
	return bloomx_filter_datum(&result);
}

/*
 * The state of bloom_union_agg: unsealed filters that are changed in place.  It is
 * internal, not bloom, so that an overfull one is never seen from SQL.
 *
 * Bloom bits are united at once.  Uniting hash lists rewrites both, so one waits until
 * those after it are as large.  Each is then over twice the size of the next.
 */
typedef struct Parts
{
	List *filters;
} Parts;

static void
absorb_last(Parts *parts)
{
	BloomxFilter *last = llast(parts->filters);

	parts->filters = list_delete_last(parts->filters);
	unite(llast(parts->filters), last);
	bloomx_host_free_value(last->bytes);
	pfree(last);
}

static bool
may_wait(const BloomxFilter *earlier, const BloomxFilter *later)
{
	return bloomx_is_hash_list(earlier) && bloomx_is_hash_list(later) &&
		   earlier->size > 2 * later->size && earlier->key_type == later->key_type;
}

static void
add_part(Parts *parts, const BloomxFilter *other)
{
	if (parts->filters != NIL && !may_wait(llast(parts->filters), other))
		unite(llast(parts->filters), other);
	else
	{
		parts->filters = lappend(parts->filters, palloc(sizeof(BloomxFilter)));
		bloomx_copy(llast(parts->filters), other);
	}
	while (list_length(parts->filters) > 1 &&
		   !may_wait(list_nth(parts->filters, list_length(parts->filters) - 2),
					 llast(parts->filters)))
		absorb_last(parts);
}

static Datum
accumulate(FunctionCallInfo fcinfo, const BloomxFilter *other)
{
	Parts *state = PG_ARGISNULL(0) ? NULL : (Parts *) PG_GETARG_POINTER(0);
	MemoryContext memory;

	if (!AggCheckCallContext(fcinfo, &memory))
		elog(ERROR, "bloom_union_agg support function called in non-aggregate context");

	MemoryContext caller = MemoryContextSwitchTo(memory);

	if (other && state == NULL)
		state = palloc0(sizeof(Parts));
	if (other)
		add_part(state, other);
	MemoryContextSwitchTo(caller);
	fcinfo->isnull = state == NULL;
	PG_RETURN_POINTER(state);
}

/* Makes an unsealed union of the state's filters, and leaves the state as it is. */
static void
unite_parts(BloomxFilter *result, const Parts *parts)
{
	bloomx_copy(result, llast(parts->filters));
	for (int i = list_length(parts->filters) - 2; i >= 0; i--)
		unite(result, list_nth(parts->filters, i));
}

PG_FUNCTION_INFO_V1(bloomx_union_step);
Datum
bloomx_union_step(PG_FUNCTION_ARGS)
{
	BloomxFilter other;

	if (PG_ARGISNULL(1))
		return accumulate(fcinfo, NULL);
	bloomx_read_whole(&other, PG_GETARG_DATUM(1));
	return accumulate(fcinfo, &other);
}

/* The second argument comes from bloomx_union_deserialize(). */
PG_FUNCTION_INFO_V1(bloomx_union_combine);
Datum
bloomx_union_combine(PG_FUNCTION_ARGS)
{
	return accumulate(fcinfo,
					  PG_ARGISNULL(1) ? NULL : (BloomxFilter *) PG_GETARG_POINTER(1));
}

PG_FUNCTION_INFO_V1(bloomx_union_serialize);
Datum
bloomx_union_serialize(PG_FUNCTION_ARGS)
{
	BloomxFilter result;

	unite_parts(&result, (Parts *) PG_GETARG_POINTER(0));
	bloomx_seal(&result);
	return bloomx_filter_datum(&result);
}

/* The result points into the bytea, which lasts until it has been combined. */
PG_FUNCTION_INFO_V1(bloomx_union_deserialize);
Datum
bloomx_union_deserialize(PG_FUNCTION_ARGS)
{
	BloomxFilter *filter = palloc(sizeof(BloomxFilter));

	bloomx_read_whole(filter, PG_GETARG_DATUM(0));
	if (!bloomx_is_local_split(fcinfo))
	{
		BloomxStatus status = bloomx_validate(filter, filter->bytes, filter->size);

		/* The final function reports a union that has passed p. */
		if (status != BLOOMX_OVER_RATE)
			bloomx_check_stored(status);
	}
	PG_RETURN_POINTER(filter);
}

PG_FUNCTION_INFO_V1(bloomx_union_final);
Datum
bloomx_union_final(PG_FUNCTION_ARGS)
{
	BloomxFilter result;

	if (PG_ARGISNULL(0))
		return bloomx_shapeless_datum(0, BLOOMX_KEY_NONE);
	unite_parts(&result, (Parts *) PG_GETARG_POINTER(0));
	return finish_union(&result);
}
