/*
 * bloomx_test.c
 *	  What the TAP tests need and SQL cannot do.
 */
#include "postgres.h"

#include "access/transam.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "storage/lwlock.h"
#include "utils/builtins.h"

#if PG_VERSION_NUM < 170000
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
