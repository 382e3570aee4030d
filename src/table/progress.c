/*
 * progress.c
 *	  What each connection shows in the view bloom_progress.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "storage/spin.h"

#include "compat.h"
#include "shared_memory.h"
#include "table/progress.h"
#include "table/rights.h"

typedef struct Slot
{
	slock_t lock;
	BloomxProgress progress;
} Slot;

static Slot *slots; /* one for each process */

/* A load's query can start other work.  The outermost is the one that is named. */
static BloomxProgress own;
static int depth;
static SubTransactionId began_in;

static void
initialize(void *memory)
{
	Slot *fresh = memset(memory, 0, MaxBackends * sizeof(Slot));

	for (int i = 0; i < MaxBackends; i++)
		SpinLockInit(&fresh[i].lock);
}

static void
attach(void)
{
	if (slots == NULL)
		slots = bloomx_shared_memory("bloomx progress", MaxBackends * sizeof(Slot),
									 initialize);
}

static void
publish(void)
{
	Slot *slot = &slots[bloomx_process_number()];

	SpinLockAcquire(&slot->lock);
	slot->progress = own;
	SpinLockRelease(&slot->lock);
}

/* It is shown until bloomx_progress_end(), or an error. */
void
bloomx_progress_begin(const char *command, Oid relid)
{
	attach();
	if (depth == 0)
	{
		own = (BloomxProgress){.pid = MyProcPid,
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

static void
stop(void)
{
	own.pid = 0;
	if (depth > 0)
		publish();
	depth = 0;
}

void
bloomx_progress_end(void)
{
	if (depth > 1)
		depth--;
	else
		stop();
}

/* A BloomxProgress for each connection to this database that is at work. */
List *
bloomx_all_progress(void)
{
	List *all = NIL;

	attach();
	for (int i = 0; i < MaxBackends; i++)
	{
		SpinLockAcquire(&slots[i].lock);

		BloomxProgress progress = slots[i].progress;

		SpinLockRelease(&slots[i].lock);
		if (progress.pid != 0 && progress.database == MyDatabaseId)
			all = lappend(all,
						  memcpy(palloc(sizeof(progress)), &progress, sizeof(progress)));
	}
	return all;
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	stop();
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
						void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && began_in >= id)
		stop();
}

void
bloomx_progress_init(void)
{
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
}
