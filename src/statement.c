/*
 * statement.c
 *	  The one meaning of "this statement" for everything that bloomx remembers.
 *
 * The number must change whenever a TOAST id could have been given to another
 * value.  For that the old value must be gone: vacuumed away, which our xmin
 * prevents until it moves, or removed by our own command or rollback.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "statement.h"

static uint64 number = 1, client_number = 1;

uint64
bloomx_statement(void)
{
	static TimestampTz last_start;
	static TransactionId last_xmin;
	static CommandId last_command;
	TimestampTz start = GetCurrentStatementStartTimestamp();
	CommandId command = GetCurrentCommandId(false);

	if (unlikely(start != last_start || command != last_command ||
				 RecentXmin != last_xmin))
	{
		last_start = start;
		last_command = command;
		last_xmin = RecentXmin;
		number++;
	}
	return number;
}

uint64
bloomx_client_statement(void)
{
	static TimestampTz last_start;
	TimestampTz start = GetCurrentStatementStartTimestamp();

	client_number += start != last_start;
	last_start = start;
	return client_number;
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	number++;
	client_number++;
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
						void *arg)
{
	number += event == SUBXACT_EVENT_ABORT_SUB;
	client_number += event == SUBXACT_EVENT_ABORT_SUB;
}

void
bloomx_statement_init(void)
{
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
}
