/*
 * upgrade.c
 *	  Bringing the tables and triggers of release 1.0 up to date.
 */
#include "postgres.h"

#include "access/relation.h"

#include "table/create.h"
#include "track/install.h"
#include "track/refill.h"
#include "track/upgrade.h"

/* Release 1.0 kept n and p only in the metadata row. */
static void
copy_definition(Oid filter)
{
	BloomxTable table;
	BloomxHead head;

	bloomx_table_open(&table, filter, AccessShareLock);
	bloomx_peek_head(&head, &table);
	bloomx_table_close(&table);
	if (head.has_metadata)
		bloomx_store_definition(filter, &head.layout);
}

/* Also adds any keys that the old triggers missed.  The caller must own both tables. */
void
bloomx_upgrade_tracker(const BloomxTracker *tracker)
{
	bloomx_reinstall(tracker);
	copy_definition(tracker->filter);
	bloomx_catch_up(tracker->table, tracker->filter, BLOOMX_TRUST_EXACT);
}

/* For the update script only, which finds the tables and drops this function again. */
PG_FUNCTION_INFO_V1(bloomx_upgrade_table);
Datum
bloomx_upgrade_table(PG_FUNCTION_ARGS)
{
	Oid filter = PG_GETARG_OID(0);
	Relation relation = relation_open(filter, AccessShareLock);
	bool is_filter_table = bloomx_is_filter_table(relation);

	relation_close(relation, NoLock);
	if (!is_filter_table)
		PG_RETURN_VOID();

	const BloomxTracker *tracker = bloomx_source_tracker(filter);

	if (tracker && tracker->key)
		bloomx_upgrade_tracker(tracker);
	else
		copy_definition(filter);
	PG_RETURN_VOID();
}
