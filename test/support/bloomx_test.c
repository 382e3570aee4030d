/*
 * bloomx_test.c
 *	  What the TAP tests need and SQL cannot do.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/transam.h"
#include "access/xact.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/builtins.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM < 170000
#include "storage/spin.h"
#include "utils/old_snapshot.h"
#include "utils/snapmgr.h"

#define TransamVariables ShmemVariableCache
#endif

PG_MODULE_MAGIC;

/* Winds the OID counter back, as wraparound does after four billion values. */
PG_FUNCTION_INFO_V1(bloomx_test_set_next_oid);
Datum
bloomx_test_set_next_oid(PG_FUNCTION_ARGS)
{
	LWLockAcquire(OidGenLock, LW_EXCLUSIVE);
	TransamVariables->nextOid = PG_GETARG_OID(0);
	TransamVariables->oidCount = 0;
	LWLockRelease(OidGenLock);
	PG_RETURN_VOID();
}

/* Runs a statement with a row limit, as PL/Python's plpy.execute(query, limit) does. */
PG_FUNCTION_INFO_V1(bloomx_test_execute);
Datum
bloomx_test_execute(PG_FUNCTION_ARGS)
{
	SPI_connect();
	if (SPI_execute(text_to_cstring(PG_GETARG_TEXT_PP(0)), false, PG_GETARG_INT32(1)) < 0)
		elog(ERROR, "SPI_execute failed");

	uint64 rows = SPI_processed;

	SPI_finish();
	PG_RETURN_INT64((int64) rows);
}

/* Holds so many bytes until the statement ends, as a function with a leak would. */
PG_FUNCTION_INFO_V1(bloomx_test_leak);
Datum
bloomx_test_leak(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, PG_GETARG_INT32(0)) !=
				   NULL);
}

/*
 * Moves the xid counter ahead, as if about so many transactions had run.  It stops at the
 * start of a page of pg_xact and pg_subtrans, which the next transaction then creates.
 */
PG_FUNCTION_INFO_V1(bloomx_test_skip_xids);
Datum
bloomx_test_skip_xids(PG_FUNCTION_ARGS)
{
	const uint64 xids_per_page = (uint64) BLCKSZ * 4;

	LWLockAcquire(XidGenLock, LW_EXCLUSIVE);

	uint64 next =
		U64FromFullTransactionId(TransamVariables->nextXid) + PG_GETARG_INT32(0);

	TransamVariables->nextXid =
		FullTransactionIdFromU64((next / xids_per_page + 1) * xids_per_page);
	LWLockRelease(XidGenLock);
	PG_RETURN_VOID();
}

#if PG_VERSION_NUM < 170000
/* Puts the clock that old_snapshot_threshold goes by a minute ahead.  It never runs back.
 */
PG_FUNCTION_INFO_V1(bloomx_test_skip_minute);
Datum
bloomx_test_skip_minute(PG_FUNCTION_ARGS)
{
	TimestampTz later = GetSnapshotCurrentTimestamp() + USECS_PER_MINUTE;

	SpinLockAcquire(&oldSnapshotControl->mutex_current);
	oldSnapshotControl->current_timestamp = later;
	SpinLockRelease(&oldSnapshotControl->mutex_current);
	PG_RETURN_VOID();
}
#endif

/*
 * Takes what is left of the server's spare shared memory.  A lock table that overflows
 * does that too, but leaves a remainder whose size depends on the settings.
 */
PG_FUNCTION_INFO_V1(bloomx_test_use_up_shared_memory);
Datum
bloomx_test_use_up_shared_memory(PG_FUNCTION_ARGS)
{
	while (ShmemAllocNoError(1) != NULL)
		CHECK_FOR_INTERRUPTS();
	PG_RETURN_VOID();
}

/* The files whose removal the next commit, and the next rollback to a savepoint, await. */
static char commit_gate[MAXPGPATH], rollback_gate[MAXPGPATH];

static void
wait_at_gate(char *gate)
{
	while (*gate != '\0' && access(gate, F_OK) == 0)
		(void) WaitLatch(NULL, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 10, PG_WAIT_EXTENSION);
	*gate = '\0';
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT)
		wait_at_gate(commit_gate);
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
						void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		wait_at_gate(rollback_gate);
}

/* The last callback to be registered runs first, so bloomx must be loaded by now. */
static void
set_gate(char *gate, const text *file)
{
	static bool has_callbacks;

	if (!has_callbacks)
	{
		RegisterXactCallback(at_transaction_event, NULL);
		RegisterSubXactCallback(at_subtransaction_event, NULL);
		has_callbacks = true;
	}
	text_to_cstring_buffer(file, gate, MAXPGPATH);
}

/*
 * Holds the next commit until a file is removed.  Others see the commit by then, but it
 * has neither sent its invalidations nor released its locks.
 */
PG_FUNCTION_INFO_V1(bloomx_test_hold_commit);
Datum
bloomx_test_hold_commit(PG_FUNCTION_ARGS)
{
	set_gate(commit_gate, PG_GETARG_TEXT_PP(0));
	PG_RETURN_VOID();
}

/*
 * Holds the next rollback to a savepoint until a file is removed.  Others see the
 * rollback by then, but bloomx has not been told of it.
 */
PG_FUNCTION_INFO_V1(bloomx_test_hold_rollback);
Datum
bloomx_test_hold_rollback(PG_FUNCTION_ARGS)
{
	set_gate(rollback_gate, PG_GETARG_TEXT_PP(0));
	PG_RETURN_VOID();
}
