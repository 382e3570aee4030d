/*
 * upgrade.c
 *	  The triggers and schemas that releases 1.0 and 1.1 made.
 *
 * Release 1.0 made row triggers that list the key's columns and do fire.  Neither release
 * recorded a filter's mode.  Both work as they are, and are brought up to date when the
 * extension is updated or they are restored.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_trigger.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "admin/install.h"
#include "admin/repair.h"
#include "admin/triggers.h"
#include "admin/upgrade.h"
#include "compat.h"
#include "table/log.h"
#include "table/refill.h"
#include "track/feed.h"
#include "track/key.h"

static BloomxKeyReader *
resolve_key(FunctionCallInfo fcinfo, const TriggerData *data)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	const BloomxTracker *tracker = bloomx_tracker_for(RelationGetRelid(data->tg_relation),
													  data->tg_trigger->tgconstrrelid);

	if (tracker == NULL || tracker->key == NULL || !tracker->lists_columns)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("trigger \"%s\" lacks the others that bloom_track() creates",
					   data->tg_trigger->tgname),
				errhint("Drop its filter table, and call bloom_track() again."));

	BloomxKeyReader *reader = bloomx_key_reader(tracker->key);

	MemoryContextSwitchTo(caller);
	return reader;
}

/* Fires only in the triggers of release 1.0.  Later ones have a condition that is false. */
PG_FUNCTION_INFO_V1(bloomx_track_row);
Datum
bloomx_track_row(PG_FUNCTION_ARGS)
{
	TriggerData *data = bloomx_trigger_data(fcinfo, TRIGGER_TYPE_ROW, TRIGGER_TYPE_AFTER);
	bool is_update = TRIGGER_FIRED_BY_UPDATE(data->tg_event);
	uint64 hash;

	/* The trigger that lists the columns leaves updates to the other. */
	if (is_update && data->tg_trigger->tgnattr > 0)
		return PointerGetDatum(NULL);
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = resolve_key(fcinfo, data);

	const BloomxKeyReader *reader = fcinfo->flinfo->fn_extra;
	BloomxHandle *handle = bloomx_handle(data->tg_trigger->tgconstrrelid);

	if (!bloomx_find_feed(handle, RelationGetRelid(data->tg_relation),
						  reader->kind->key_type)
			 .counts_inserts)
		return PointerGetDatum(NULL);
	bloomx_require_key_type(handle, reader->kind->key_type);
	if (bloomx_hash_row(reader, is_update ? data->tg_newslot : data->tg_trigslot,
						handle->layout.seed, &hash))
		bloomx_add_count(handle, hash, BLOOMX_NO_PARTITION, 1);
	return PointerGetDatum(NULL);
}

/* Release 1.0 kept n and p only in the metadata row. */
static void
upgrade_table(Oid filter)
{
	BloomxTable table;
	BloomxHead head;

	bloomx_table_open(&table, filter, AccessShareLock);
	bloomx_peek_head(&head, &table);

	bool has_definition =
		TupleDescAttr(RelationGetDescr(table.relation), COLUMN_FILTER)->atthasdef;

	bloomx_table_close(&table);
	if (head.has_metadata && !has_definition)
		bloomx_store_definition(filter, &head.layout);
	bloomx_store_storage(filter);
	if (head.layout.key_type != BLOOMX_KEY_NONE)
		bloomx_lay_out(bloomx_handle(filter), head.layout.key_type);
}

/* New triggers for 1.0 also add any keys that its own missed.  Needs both tables' owner. */
static void
upgrade_tracker(const BloomxTracker *tracker)
{
	upgrade_table(tracker->filter);
	bloomx_store_mode(tracker->filter, tracker->mode);
	if (!tracker->lists_columns)
		return;
	bloomx_reinstall(tracker);
	bloomx_catch_up(tracker->table, tracker->filter);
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
	ListCell *cell;

	if (tracker->is_inherited || !bloomx_tracker_fires(tracker) ||
		bloomx_read_mode(tracker->filter) != BLOOMX_STANDS_ALONE ||
		!bloomx_can_install(bloomx_extension_schema(tracker->filter)) ||
		!object_ownercheck(RelationRelationId, tracker->table, GetUserId()) ||
		!object_ownercheck(RelationRelationId, tracker->filter, GetUserId()))
		return false;
	foreach (cell, bloomx_statement_triggers_of(tracker))
		ready += bloomx_always_fires(lfirst(cell));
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
	Relation relation = relation_open(filter, AccessShareLock);
	bool is_filter_table = bloomx_is_filter_table(relation);

	relation_close(relation, NoLock);
	if (!is_filter_table)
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
	PG_RETURN_VOID();
}
