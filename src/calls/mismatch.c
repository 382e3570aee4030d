/*
 * mismatch.c
 *	  The errors for an insert that asks about one key and stores another.
 *
 * On a tracked filter only a stored row makes a key old.  So such an insert would store its
 * rows again at each run, and nothing would tell.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/partition.h"
#include "utils/lsyscache.h"

#include "calls/calls.h"

#define ESCAPE_HINT                                                                      \
	"If that is meant, put the call in a WITH query marked MATERIALIZED, which runs as it is written."

TimestampTz bloomx_memoized_statement;

/* Call before a statement's first claim. */
void
bloomx_check_not_memoized(void)
{
	if (bloomx_memoized_statement == GetCurrentStatementStartTimestamp())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"cannot claim a key in a statement that reuses the results of a volatile function"),
				errdetail(
					"It was planned before bloomx was loaded, and could store a key twice."),
				errhint(
					"Run it again in this connection. To prevent this, add bloomx to session_preload_libraries, or set enable_memoize to off."));
}

/* Call for the table that gets the rows which pass a claim on a tracked filter. */
void
bloomx_check_claim_target(const BloomxDescription *filter, Oid target)
{
	if (target == filter->source ||
		bloomx_persistence_of(target) == RELPERSISTENCE_TEMP ||
		(get_rel_relispartition(target) &&
		 list_member_oid(get_partition_ancestors(target), filter->source)))
		return;

	/* A filter without a source is stale, and that is the better message. */
	if (!OidIsValid(filter->source))
		bloomx_require_current(filter->filter);
	ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("filter table \"%s\" tracks %s, but the rows that pass it go into %s",
				   get_rel_name(filter->filter), bloomx_qualified_name(filter->source),
				   bloomx_qualified_name(target)),
			errdetail(
				"The filter would not learn of their keys, so each run would insert them again."),
			errhint("Name a filter that tracks that table. " ESCAPE_HINT));
}

void
bloomx_report_unclaimed(Oid table, Oid filter)
{
	const BloomxTracker *tracker = bloomx_tracker_for(table, filter);

	ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("a row of \"%s\" has another key than the one that bloom_remember() was given",
				   get_rel_name(table)),
			errdetail("Filter table \"%s\" tracks %s, as the table stores it. Each run would insert the row again.",
					  get_rel_name(filter),
					  tracker && tracker->key ? bloomx_describe_key(table, tracker->key)
											  : "its key"),
			errhint("Give the call that key, cast to the columns' types. " ESCAPE_HINT));
}
