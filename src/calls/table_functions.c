/*
 * table_functions.c
 *	  The SQL functions that probe and change a filter table's keys.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "calls/calls.h"
#include "core/host.h"
#include "upkeep/upkeep.h"

/* A domain's check can run where no snapshot is active, as after COMMIT in PL/pgSQL. */
static Datum
call_with_snapshot(PGFunction function, FunctionCallInfo fcinfo)
{
	PushActiveSnapshot(GetTransactionSnapshot());

	Datum result = function(fcinfo);

	PopActiveSnapshot();
	return result;
}

static BloomxHandle *
filter_argument(FunctionCallInfo fcinfo)
{
	if (unlikely(PG_ARGISNULL(0)))
		bloomx_require_argument(fcinfo, 0, "filter");
	return bloomx_handle(PG_GETARG_OID(0));
}

PG_FUNCTION_INFO_V1(bloomx_sql_seen);
Datum
bloomx_sql_seen(PG_FUNCTION_ARGS)
{
	if (unlikely(!ActiveSnapshotSet()))
		return call_with_snapshot(bloomx_sql_seen, fcinfo);

	BloomxCallSite *site = bloomx_call_site(fcinfo);
	BloomxHandle *handle = filter_argument(fcinfo);
	BloomxView *view = bloomx_begin_site_probes(site, handle);
	uint64_t hash = PG_ARGISNULL(1) ? 0
									: bloomx_hash_key_for(site, handle->relid,
														  bloomx_seed_of(handle, view),
														  PG_GETARG_DATUM(1));
	bool found = false;

	bloomx_probe_table(handle, view, site->kind->key_type, &hash, PG_ARGISNULL(1) ? 0 : 1,
					   &found);
	PG_RETURN_BOOL(found);
}

PG_FUNCTION_INFO_V1(bloomx_sql_seen_each);
Datum
bloomx_sql_seen_each(PG_FUNCTION_ARGS)
{
	if (!ActiveSnapshotSet())
		return call_with_snapshot(bloomx_sql_seen_each, fcinfo);

	BloomxCallSite *site = bloomx_call_site(fcinfo);
	BloomxHandle *handle = filter_argument(fcinfo);
	BloomxView *view = bloomx_begin_site_probes(site, handle);

	if (PG_ARGISNULL(1))
		PG_RETURN_NULL();

	BloomxKeyArray keys =
		bloomx_hash_keys_for(site, handle->relid, bloomx_seed_of(handle, view),
							 PG_GETARG_DATUM(1));
	bool *found = palloc(keys.count);

	bloomx_probe_table(handle, view, site->kind->key_type, keys.hashes, keys.count,
					   found);
	return bloomx_answer_array(&keys, found, false);
}

/* A null key equals no other, so it is always new, and never there to be removed. */
static Datum
claim_key(FunctionCallInfo fcinfo, BloomxAction action)
{
	BloomxCallSite *site = bloomx_call_site(fcinfo);
	BloomxHandle *handle = filter_argument(fcinfo);
	BloomxClaimant claimant = {.handle = handle,
							   .action = action,
							   .scope = bloomx_condition_scope()};

	if (PG_ARGISNULL(1))
	{
		bloomx_check_may_claim(handle->relid, action);
		PG_RETURN_BOOL(action == BLOOMX_REMEMBER);
	}
	bloomx_begin_claims(&claimant, site);

	uint64_t hash =
		bloomx_hash_key_for(site, handle->relid, handle->description.layout.seed,
							PG_GETARG_DATUM(1));
	BloomxLookahead ahead;
	bool changed;

	bloomx_look_ahead(&claimant, &ahead, &hash, 1);
	bloomx_claim_keys(&claimant, &ahead, 0, 1, &changed);
	PG_RETURN_BOOL(changed);
}

/* Gives each key the answer of its sorted copy, but true only to the first of equals. */
static bool *
spread_answers(const BloomxKeyArray *keys, const uint64_t *sorted, size_t count,
			   bool *sorted_answers)
{
	bool *answers = palloc(keys->count);

	for (size_t i = 0; i < keys->count; i++)
	{
		bool *answer =
			&sorted_answers[bloomx_lower_bound(sorted, count, keys->hashes[i])];

		CHECK_FOR_INTERRUPTS();
		answers[i] = *answer;
		*answer = false;
	}
	return answers;
}

static bool
has_key(ArrayType *array)
{
	int count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	const uint8 *bitmap = ARR_NULLBITMAP(array);

	for (int i = 0; i < count; i++)
		if (bitmap == NULL || (bitmap[i / 8] >> i % 8 & 1))
			return true;
	return false;
}

static Datum
claim_array(FunctionCallInfo fcinfo, BloomxAction action)
{
	BloomxCallSite *site = bloomx_call_site(fcinfo);
	BloomxHandle *handle = filter_argument(fcinfo);
	BloomxClaimant claimant = {.handle = handle,
							   .action = action,
							   .scope = bloomx_condition_scope()};

	bloomx_check_may_claim(handle->relid, action);
	if (PG_ARGISNULL(1))
		PG_RETURN_NULL();

	ArrayType *array = PG_GETARG_ARRAYTYPE_P(1);

	/* Only a key gives an empty table its key type, and the seed to hash it with. */
	if (has_key(array))
		bloomx_begin_claims(&claimant, site);

	BloomxKeyArray keys =
		bloomx_hash_keys_for(site, handle->relid, handle->description.layout.seed,
							 PointerGetDatum(array));
	size_t size = keys.count * sizeof(uint64);
	uint64_t *sorted = memcpy(bloomx_host_alloc(size), keys.hashes, size);
	size_t count = bloomx_sort_unique(sorted, keys.count);
	bool *changed = palloc(count);
	BloomxLookahead ahead;

	for (size_t done = 0; done < count; done += BLOOMX_CLAIM_STEP)
	{
		bloomx_do_upkeep_if_due(handle);
		bloomx_look_ahead(&claimant, &ahead, sorted + done,
						  Min(count - done, BLOOMX_CLAIM_STEP));
		bloomx_claim_keys(&claimant, &ahead, 0, ahead.count, changed + done);
	}
	if (action == BLOOMX_REMEMBER)
		handle->counts[BLOOMX_COUNT_SKIPPED] += (int64) (keys.count - count);
	return bloomx_answer_array(&keys, spread_answers(&keys, sorted, count, changed),
							   action == BLOOMX_REMEMBER);
}

PG_FUNCTION_INFO_V1(bloomx_sql_remember);
Datum
bloomx_sql_remember(PG_FUNCTION_ARGS)
{
	return ActiveSnapshotSet() ? claim_key(fcinfo, BLOOMX_REMEMBER)
							   : call_with_snapshot(bloomx_sql_remember, fcinfo);
}

PG_FUNCTION_INFO_V1(bloomx_sql_remember_each);
Datum
bloomx_sql_remember_each(PG_FUNCTION_ARGS)
{
	return ActiveSnapshotSet() ? claim_array(fcinfo, BLOOMX_REMEMBER)
							   : call_with_snapshot(bloomx_sql_remember_each, fcinfo);
}

PG_FUNCTION_INFO_V1(bloomx_sql_forget);
Datum
bloomx_sql_forget(PG_FUNCTION_ARGS)
{
	return ActiveSnapshotSet() ? claim_key(fcinfo, BLOOMX_FORGET)
							   : call_with_snapshot(bloomx_sql_forget, fcinfo);
}

PG_FUNCTION_INFO_V1(bloomx_sql_forget_each);
Datum
bloomx_sql_forget_each(PG_FUNCTION_ARGS)
{
	return ActiveSnapshotSet() ? claim_array(fcinfo, BLOOMX_FORGET)
							   : call_with_snapshot(bloomx_sql_forget_each, fcinfo);
}
