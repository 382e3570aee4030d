/*
 * progress.c
 *	  What each connection shows in the view bloom_progress.
 */
#include "postgres.h"

#include "access/xact.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/spin.h"
#include "utils/builtins.h"
#include "utils/tuplestore.h"

#include "catalog.h"
#include "monitor/monitor.h"

typedef struct Progress
{
	int pid; /* 0 while the connection has nothing to show */
	Oid database;
	Oid role;
	char command[16];
	char filter[4 * NAMEDATALEN + 8]; /* by name, since others may not see the table yet */
	int64 keys;                       /* read so far */
	int percent; /* of the segments that are done, or -1 while keys are being read */
} Progress;

typedef struct Slot
{
	slock_t lock;
	Progress progress;
} Slot;

/* A load's query can start other work.  The outermost is the one that is named. */
static Progress own;
static int depth;
static SubTransactionId began_in;

static void
initialize(void *zeroes)
{
	for (int i = 0; i < MaxBackends; i++)
		SpinLockInit(&((Slot *) zeroes)[i].lock);
}

BloomxSharedPart bloomx_progress_part = {.size_per_process = sizeof(Slot),
										 .initialize = initialize};

static void
publish(void)
{
	Slot *slot = (Slot *) bloomx_shared(&bloomx_progress_part) + bloomx_process_number();

	SpinLockAcquire(&slot->lock);
	slot->progress = own;
	SpinLockRelease(&slot->lock);
}

/* It is shown until bloomx_progress_end(), or an error. */
void
bloomx_progress_begin(const char *command, Oid relid)
{
	if (depth == 0)
	{
		own = (Progress){.pid = MyProcPid,
						 .database = MyDatabaseId,
						 .role = GetSessionUserId(),
						 .percent = -1};
		snprintf(own.command, sizeof(own.command), "%s", command);
		snprintf(own.filter, sizeof(own.filter), "%s", bloomx_qualified_name(relid));
		began_in = GetCurrentSubTransactionId();
		publish();
	}
	depth++;
}

void
bloomx_progress_update(int64 keys, int percent)
{
	if (depth == 0)
		return;
	own.keys = keys;
	own.percent = percent;
	publish();
}

void
bloomx_progress_end(void)
{
	if (depth == 0 || --depth > 0)
		return;
	own.pid = 0;
	publish();
}

void
bloomx_progress_roll_back(SubTransactionId aborted)
{
	if (began_in < aborted)
		return;
	depth = Min(depth, 1);
	bloomx_progress_end();
}

/* As in pg_stat_activity, a role sees the work of the roles whose rights it has. */
PG_FUNCTION_INFO_V1(bloomx_sql_progress);
Datum
bloomx_sql_progress(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Slot *slots = bloomx_shared(&bloomx_progress_part);

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < MaxBackends; i++)
	{
		SpinLockAcquire(&slots[i].lock);

		Progress other = slots[i].progress;

		SpinLockRelease(&slots[i].lock);
		if (other.pid == 0 || other.database != MyDatabaseId ||
			!(bloomx_is_monitor() || has_privs_of_role(GetUserId(), other.role)))
			continue;

		Datum values[] = {Int32GetDatum(other.pid), CStringGetTextDatum(other.filter),
						  CStringGetTextDatum(other.command), Int64GetDatum(other.keys),
						  Int32GetDatum(other.percent)};

		tuplestore_putvalues(result->setResult, result->setDesc, values,
							 (bool[]){false, false, false, false, other.percent < 0});
	}
	return (Datum) 0;
}
