/*
 * commit.c
 *	  The two times outside its own calls at which bloomx writes: the commit, and
 * SAVEPOINT.
 *
 * Neither can run inside a user's exception handler, which would take our errors for its
 * own.
 */
#include "postgres.h"

#include "tcop/utility.h"

#include "upkeep/upkeep.h"
#include "xact/claim.h"

static ProcessUtility_hook_type previous_hook;

/* Upkeep keeps its locks until the commit, so it follows all appends. */
static void
write_and_do_upkeep(void)
{
	bloomx_write_all_pending();
	foreach_ptr (BloomxHandle, handle, bloomx_handles)
	{
		if (bloomx_phase != BLOOMX_RUNNING)
			handle->needs_upkeep |=
				handle->has_worked_early ||
				(handle->new_runs > 0 && bloomx_log_has_grown(handle->relid, false));
		bloomx_do_upkeep(handle, true);
	}
}

void
bloomx_before_commit(BloomxPhase phase)
{
	bloomx_phase = phase;
	write_and_do_upkeep();
}

/*
 * The keys that are held at SAVEPOINT cannot be given up until that is released, which
 * may be never.  Some drivers set one for each statement, and would thus fill the claim
 * table.
 */
static void
run_utility(PlannedStmt *statement, const char *text, bool is_read_only,
			ProcessUtilityContext context, ParamListInfo parameters,
			QueryEnvironment *environment, DestReceiver *result,
			QueryCompletion *completion)
{
	const TransactionStmt *command = (TransactionStmt *) statement->utilityStmt;

	if (IsA(command, TransactionStmt) && command->kind == TRANS_STMT_SAVEPOINT &&
		bloomx_holds_many_keys())
		write_and_do_upkeep();
	(previous_hook ? previous_hook : standard_ProcessUtility)(statement, text,
															  is_read_only, context,
															  parameters, environment,
															  result, completion);
}

void
bloomx_commit_init(void)
{
	previous_hook = ProcessUtility_hook;
	ProcessUtility_hook = run_utility;
}
