/*
 * upgrade.c
 *	  Converting the triggers and schemas of earlier releases, in an update or a restore.
 *
 * Release 1.0 made row triggers that list the key's columns, and that refuse every row
 * until they are replaced.  Neither it nor 1.1 recorded a filter's mode.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"

#include "calls/calls.h"
#include "ddl/ddl.h"

/* Release 1.0 kept n and p only in the metadata row. */
static void
upgrade_table(Oid filter)
{
	BloomxHead head = bloomx_latest_head(filter);
	Relation relation = relation_open(filter, NoLock);
	bool has_definition = TupleDescAttr(relation->rd_att, COLUMN_FILTER)->atthasdef;
	char storage = TupleDescAttr(relation->rd_att, COLUMN_HASHES)->attstorage;

	relation_close(relation, NoLock);
	if (head.has_metadata && !has_definition)
		bloomx_store_definition(filter, &head.layout);
	if (storage != TYPSTORAGE_EXTERNAL)
		bloomx_store_storage(filter);
	if (head.layout.key_type != BLOOMX_KEY_NONE)
		bloomx_prepare_filter(bloomx_handle(filter), head.layout.key_type);
}

/* New triggers for 1.0 also add any keys that its own missed.  Needs both tables' owner. */
static void
upgrade_tracker(const BloomxTracker *tracker)
{
	upgrade_table(tracker->filter);
	bloomx_store_mode(tracker->filter, tracker->mode);
	if (!tracker->lists_columns)
		return;
	bloomx_uninstall(tracker);
	bloomx_install(tracker);
	bloomx_catch_up(tracker->table, tracker->filter, false);
}

/*
 * Upgrades a source's tracker once a restore has finished with its triggers, and returns
 * true if they have been replaced.  A restore enables each of the four triggers of 1.0
 * right after creating it, and would fail on one that had been replaced meanwhile.
 */
bool
bloomx_upgrade_if_restored(const BloomxTracker *tracker)
{
	int ready = 0;

	if (tracker->is_inherited || !tracker->fires ||
		bloomx_read_mode(tracker->filter) != BLOOMX_STANDS_ALONE ||
		!object_ownercheck(RelationRelationId, tracker->table, GetUserId()) ||
		!object_ownercheck(RelationRelationId, tracker->filter, GetUserId()))
		return false;
	foreach_ptr (BloomxTrigger, trigger, bloomx_statement_triggers_of(tracker))
		ready += bloomx_always_fires(trigger);
	if (tracker->lists_columns && ready != 2)
		return false;
	upgrade_tracker(tracker);
	return tracker->lists_columns;
}

/* For the update scripts only, which find the tables and drop this function again. */
PG_FUNCTION_INFO_V1(bloomx_upgrade_table);
Datum
bloomx_upgrade_table(PG_FUNCTION_ARGS)
{
	Oid filter = PG_GETARG_OID(0);

	if (!bloomx_is_filter_table(filter))
		PG_RETURN_VOID();

	const BloomxTracker *tracker = bloomx_source_tracker(filter);

	if (tracker && tracker->key)
	{
		upgrade_tracker(tracker);
		bloomx_install_truncate_triggers(tracker->table, filter);
	}
	else
		upgrade_table(filter);
	bloomx_install_guard(filter);

	/* Before 1.3 a stamp's version left out the settings of the key's functions. */
	if (tracker && tracker->key_version != 0 &&
		bloomx_stamp_of(bloomx_latest_stamps(filter, tracker->table), tracker->table)
			.is_local)
		bloomx_catch_up(tracker->table, filter, false);
	PG_RETURN_VOID();
}
