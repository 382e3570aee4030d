/*
 * viewpoint.h
 *	  Telling whether a view that was read for an earlier call will do for this one.
 */
#ifndef BLOOMX_CALLS_VIEWPOINT_H
#define BLOOMX_CALLS_VIEWPOINT_H

#include "miscadmin.h"

#include "statement.h"
#include "table/handle.h"
#include "track/feed.h"

/* Rights and the catalog are checked again whenever this number has changed. */
static inline uint64
bloomx_checks_version(void)
{
	return bloomx_client_statement() + bloomx_feed_generation;
}

/*
 * All of a viewpoint but other transactions' work.  A trigger runs a new command for each
 * row, and all the commands since our last write to a guarded table see the same in it.
 */
static inline BloomxViewpoint
bloomx_own_viewpoint(const BloomxHandle *handle, const BloomxView *view,
					 CommandId command)
{
	bool knows_writes = view->is_guarded && !handle->has_sql_writes;

	return (BloomxViewpoint){.statement = bloomx_checks_version(),
							 .user = GetUserId(),
							 .command = knows_writes
											? Min(command, handle->written_before)
											: command,
							 .written_before = handle->written_before,
							 .truncations = handle->truncations};
}

#endif
