/*
 * call_site.c
 *	  Hashing the key argument of a call on a filter table.
 *
 * The key of a table that is tracked on several columns is the text that bloom_key()
 * makes of them.  Text made of other types, or of literals, can differ for the same
 * values.  So unless the call shows that the types are right, each field is read again
 * as its column's type.
 */
#include "postgres.h"

#include "calls/calls.h"

/* The state of a function whose last argument is a key or an array.  Takes fn_extra. */
BloomxCallSite *
bloomx_call_site(FunctionCallInfo fcinfo)
{
	FmgrInfo *call = fcinfo->flinfo;

	if (unlikely(call->fn_extra == NULL))
	{
		BloomxCallSite site = {.declared =
								   bloomx_resolve_key_argument(fcinfo, PG_NARGS() - 1),
							   .memory = call->fn_mcxt};

		site.kind = site.declared;
		if (call->fn_expr && IsA(call->fn_expr, FuncExpr))
			site.key = llast(((FuncExpr *) call->fn_expr)->args);
		call->fn_extra =
			memcpy(MemoryContextAlloc(call->fn_mcxt, sizeof(site)), &site, sizeof(site));
	}
	return call->fn_extra;
}

/* Checks that the caller may probe the filter, and returns the view to ask. */
BloomxView *
bloomx_begin_site_probes(BloomxCallSite *site, BloomxHandle *handle)
{
	BloomxView *view = bloomx_begin_probes(handle, ACL_SELECT);

	bloomx_fit_call_site(site, view->contents.head.layout.key_type);
	return view;
}

static pg_noinline void
find_field_types(BloomxCallSite *site, Oid filter)
{
	uint64 invalidations = bloomx_invalidations;
	const BloomxDescription *description = bloomx_describe(filter);
	List *types = description->field_types;
	BloomxFieldMatch match =
		types != NIL ? bloomx_match_fields(site->key, types) : BLOOMX_ALIKE;

	if (types == NIL && OidIsValid(description->source))
		bloomx_check_not_wrapped(site->key);
	if (match == BLOOMX_ALIKE)
		types = NIL;

	MemoryContext caller = MemoryContextSwitchTo(site->memory);

	list_free_deep(site->field_types);
	site->field_types = copyObjectImpl(types);
	site->only_if_padded = match == BLOOMX_ALIKE_UNLESS_PADDED;
	site->filter = filter;
	site->invalidations = invalidations;
	MemoryContextSwitchTo(caller);
}

static inline List *
field_types(BloomxCallSite *site, Oid filter)
{
	if (site->kind->key_type == BLOOMX_KEY_TEXT &&
		unlikely(site->filter != filter || site->invalidations != bloomx_invalidations))
		find_field_types(site, filter);
	return site->field_types;
}

uint64_t
bloomx_hash_key_for(BloomxCallSite *site, Oid filter, uint64 seed, Datum key)
{
	List *types = field_types(site, filter);

	if (unlikely(types != NIL) && (!site->only_if_padded || bloomx_may_be_padded(key)))
		key = bloomx_retype_fields(key, types);
	return site->kind->hash(key, seed);
}

BloomxKeyArray
bloomx_hash_keys_for(BloomxCallSite *site, Oid filter, uint64 seed, Datum array)
{
	List *types = field_types(site, filter);

	return bloomx_hash_array(site->kind,
							 types != NIL ? bloomx_retype_fields_in_array(array, types)
										  : array,
							 seed);
}
