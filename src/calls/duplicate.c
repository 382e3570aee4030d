/*
 * duplicate.c
 *	  The error for a second row with a unique key.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "tcop/pquery.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "calls/calls.h"

/* As for an index, an expression needs the right to the whole table. */
static bool
may_see_key(const BloomxTracker *tracker)
{
	if (tracker == NULL || tracker->key == NULL ||
		check_enable_rls(tracker->table, InvalidOid, true) == RLS_ENABLED)
		return false;
	if (pg_class_aclcheck(tracker->table, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		return true;
	foreach_ptr (Node, field, bloomx_fields_of(tracker->key))
		if (!IsA(field, Var) ||
			pg_attribute_aclcheck(tracker->table, castNode(Var, field)->varattno,
								  GetUserId(), ACL_SELECT) != ACLCHECK_OK)
			return false;
	return true;
}

static char *
describe_values(Node *expression, Datum key)
{
	StringInfoData values;
	Oid output;

	if (linitial(bloomx_fields_of(expression)) == expression)
	{
		getTypeOutputInfo(exprType(expression), &output, &(bool){false});
		return OidOutputFunctionCall(output, key);
	}
	initStringInfo(&values);
	foreach_ptr (char, field, bloomx_split_fields(key))
		appendStringInfo(&values, "%s%s", foreach_current_index(field) > 0 ? ", " : "",
						 field);
	return values.data;
}

/*
 * Says why the row was not skipped, if the client's statement seems to have asked for
 * that.
 */
static int
hint_at_skipping(const BloomxTracker *tracker)
{
	const char *text = ActivePortal ? ActivePortal->sourceText : NULL;

	if (text == NULL || strcasestr(text, "CONFLICT") == NULL ||
		strcasestr(text, "NOTHING") == NULL)
		return 0;
	if (!bloomx_is_preloaded)
		return errhint(
			"ON CONFLICT DO NOTHING skips such a row only if bloomx is in session_preload_libraries or shared_preload_libraries.");
	if (tracker->has_before_trigger || bloomx_describe(tracker->filter)->may_change_keys)
		return errhint(
			"ON CONFLICT DO NOTHING cannot skip such a row where a BEFORE INSERT row trigger, or a partition's own generated column, could change its key. Use WHERE bloom_remember(...).");
	return 0;
}

/*
 * The words are an index's, since programs look for them.  The tracker is that of the
 * row's own table, and `key` is NULL if it is not known.  A key that no query finds is
 * not called a duplicate, since programs skip the row on that error.
 */
void
bloomx_report_duplicate(const BloomxTracker *tracker, const Datum *key, uint64 hash)
{
	const BloomxTracker *source = bloomx_source_tracker(tracker->filter);
	Oid table = source ? source->table : tracker->table;
	bool shows_key = key && (may_see_key(tracker) || may_see_key(source));
	char *columns = shows_key ? bloomx_describe_key(tracker->table, tracker->key) : NULL;
	char *values = shows_key ? describe_values(tracker->key, *key) : NULL;
	char *name = get_rel_name(tracker->filter);

	if (bloomx_is_in_leaving_partition(bloomx_handle(tracker->filter), hash))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a partition that is being detached from \"%s\" still has the key of unique filter \"%s\"",
					   get_rel_name(table), name),
				shows_key ? errdetail("Key (%s)=(%s) is not yet free.", columns, values)
						  : 0,
				errhint(BLOOMX_FINALIZE_HINT));
	bloomx_handle(tracker->filter)->counts[BLOOMX_COUNT_VIOLATIONS]++;
	ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("duplicate key value violates unique constraint \"%s\"", name),
			shows_key ? errdetail("Key (%s)=(%s) already exists.", columns, values) : 0,
			hint_at_skipping(tracker),
			err_generic_string(PG_DIAG_SCHEMA_NAME,
							   get_namespace_name(get_rel_namespace(table))),
			err_generic_string(PG_DIAG_TABLE_NAME, get_rel_name(table)),
			err_generic_string(PG_DIAG_CONSTRAINT_NAME, name));
}

/* For a key that is known only by its hash, and that one of the trackers' tables has. */
void
bloomx_report_duplicate_in(List *trackers, Snapshot snapshot, uint64 seed, uint64 hash)
{
	Datum key;

	foreach_ptr (BloomxTracker, tracker, trackers)
		if (bloomx_find_key(tracker, snapshot, seed, hash, &key))
			bloomx_report_duplicate(tracker, &key, hash);
	bloomx_report_duplicate(linitial(trackers), NULL, hash);
}
