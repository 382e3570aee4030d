/*
 * claim_scope.c
 *	  How long a claim that no row has used up answers "old" to its own transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "tcop/pquery.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"

#include "xact/pending.h"

typedef struct OpenScope
{
	BloomxScope number;
	Portal portal; /* that owns its memory, or NULL */

	/*
	 * Set if each row that a command stores in that table has passed a claim of this
	 * scope.
	 */
	Oid target;
	CommandId command;
	Oid filter; /* of the last such claim */
	BloomxLink link;
} OpenScope;

static dlist_head open_scopes = DLIST_STATIC_INIT(open_scopes);
static BloomxScope last_number, condition_scope;

/* The client's statement has a scope of one of these two kinds. */
static BloomxScope portal_scope, message_scope;
static TimestampTz message_start;

static BloomxScope
next_number(void)
{
	return ++last_number != 0 ? last_number : ++last_number;
}

/* Opens a scope that ends when the memory context is reset or deleted. */
BloomxScope
bloomx_open_scope(MemoryContext memory)
{
	OpenScope *scope = MemoryContextAlloc(memory, sizeof(OpenScope));

	*scope = (OpenScope){.number = next_number()};
	for (MemoryContext owner = memory; owner && ActivePortal; owner = owner->parent)
		if (owner == ActivePortal->portalContext)
			scope->portal = ActivePortal;
	bloomx_link(&open_scopes, &scope->link, memory);
	return scope->number;
}

static inline OpenScope *
find_scope(BloomxScope scope)
{
	dlist_iter iterator;

	dlist_foreach (iterator, &open_scopes)
		if (dlist_container(OpenScope, link.node, iterator.cur)->number == scope)
			return dlist_container(OpenScope, link.node, iterator.cur);
	return NULL;
}

/*
 * Says that each row which the current command stores in the table passes a claim of the
 * scope.
 */
void
bloomx_set_scope_target(BloomxScope scope, Oid target)
{
	OpenScope *open = find_scope(scope);

	open->target = target;
	open->command = GetActiveSnapshot()->curcid;
}

/*
 * Notes a claim on a tracked filter.  Returns the scope's target if the filter is new to
 * it.
 */
Oid
bloomx_note_scope_filter(BloomxScope scope, Oid filter)
{
	OpenScope *open = find_scope(scope);

	if (likely(open == NULL || open->filter == filter))
		return InvalidOid;
	open->filter = filter;
	return open->target;
}

/* Must each key that the command stores have been claimed in the filter? */
bool
bloomx_requires_claims(Oid filter, CommandId command)
{
	dlist_iter iterator;

	dlist_foreach (iterator, &open_scopes)
	{
		const OpenScope *open = dlist_container(OpenScope, link.node, iterator.cur);

		if (open->filter == filter && OidIsValid(open->target) &&
			open->command == command)
			return true;
	}
	return false;
}

bool
bloomx_scope_is_open(BloomxScope scope)
{
	const OpenScope *open = find_scope(scope);

	/* A portal that has finished may be kept until the client has use for its name. */
	if (open)
		return open->portal == NULL || open->portal->status == PORTAL_ACTIVE ||
			   !open->portal->atEnd;
	return scope != 0 && scope == message_scope &&
		   message_start == GetCurrentStatementStartTimestamp();
}

/*
 * A commit within a FOR loop runs the loop's query to its end, and keeps the rows for
 * later transactions.  Their keys would be claimed in one that does not store them.
 */
void
bloomx_check_scope_not_held(BloomxScope scope)
{
	dlist_iter iterator;

	if (likely(ActivePortal == NULL || !ActivePortal->portalPinned ||
			   ActivePortal->holdStore == NULL ||
			   ActivePortal->strategy != PORTAL_ONE_SELECT))
		return;
	dlist_foreach (iterator, &open_scopes)
	{
		const OpenScope *open = dlist_container(OpenScope, link.node, iterator.cur);

		if (open->number == scope && open->portal == ActivePortal)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg(
						"cannot end a transaction inside a loop whose query changes a filter table"),
					errdetail(
						"The keys of all the remaining rows would be used up before those rows are stored."),
					errhint(
						"Move the call out of the query, into an IF in the loop's body."));
	}
}

/*
 * The scope of the client's current statement.  One message can hold several statements,
 * and each then runs in a new unnamed portal.  A client that names its portals sends a
 * message for each.
 */
BloomxScope
bloomx_statement_scope(void)
{
	if (bloomx_scope_is_open(portal_scope))
		return portal_scope;

	Portal portal = GetPortalByName("");

	if (portal && portal->status == PORTAL_ACTIVE)
	{
		portal_scope = bloomx_open_scope(portal->portalContext);
		dlist_head_element(OpenScope, link.node, &open_scopes)->portal = portal;
		return portal_scope;
	}
	if (!bloomx_scope_is_open(message_scope))
	{
		message_scope = next_number();
		message_start = GetCurrentStatementStartTimestamp();
	}
	return message_scope;
}

/* Call before and after testing a query's condition.  Returns the scope that was set. */
BloomxScope
bloomx_set_condition_scope(BloomxScope scope)
{
	BloomxScope before = condition_scope;

	condition_scope = scope;
	return before;
}

/* The scope of the query whose condition is being tested, or 0.  An error ends that query. */
BloomxScope
bloomx_condition_scope(void)
{
	return bloomx_scope_is_open(condition_scope) ? condition_scope : 0;
}
