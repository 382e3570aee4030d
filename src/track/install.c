/*
 * install.c
 *	  Creating, mending and dropping a tracker's triggers.
 *
 * The triggers of one tracker have names that differ only in their last word.  That is
 * how those that cannot name the filter are matched to it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "table/create.h"
#include "table/rights.h"
#include "track/install.h"
#include "track/key.h"

static ObjectAddress
address_of(const BloomxTrigger *trigger)
{
	return (ObjectAddress){TriggerRelationId, trigger->oid, 0};
}

/* Makes it fire in logical replication too.  No event trigger is told of this. */
static void
enable_trigger(Oid table, const BloomxTrigger *trigger, BloomxEnabling enabling)
{
	if (trigger == NULL || trigger->enabled == TRIGGER_FIRES_ALWAYS ||
		(trigger->enabled == TRIGGER_DISABLED && enabling != BLOOMX_ENABLE_ALL))
		return;

	Relation relation = relation_open(table, ShareRowExclusiveLock);

	bloomx_enable_trigger_always(relation, trigger->name);
	relation_close(relation, NoLock);
	CommandCounterIncrement();
}

/* Enables the statement triggers or the guard on a table. */
void
bloomx_enable_helpers(Oid table, BloomxEnabling enabling)
{
	ListCell *cell;

	foreach (cell, bloomx_helper_triggers(table))
		enable_trigger(table, lfirst(cell), enabling);
}

/* Enables the row triggers of a table and of its partitions. */
void
bloomx_enable_tracker(Oid table, Oid filter, BloomxEnabling enabling)
{
	ListCell *cell;

	foreach (cell, find_all_inheritors(table, NoLock, NULL))
	{
		const BloomxTracker *tracker = bloomx_tracker_for(lfirst_oid(cell), filter);

		if (tracker == NULL)
			continue;
		enable_trigger(tracker->table, tracker->on_insert, enabling);
		enable_trigger(tracker->table, tracker->on_update, enabling);
	}
}

static bool
is_sibling(const BloomxTracker *tracker, const BloomxTrigger *helper)
{
	const char *name =
		(tracker->on_insert ? tracker->on_insert : tracker->on_update)->name;
	const char *last_word = strrchr(name, '_');

	return last_word && strncmp(name, helper->name, last_word + 1 - name) == 0;
}

/* The tracker's statement triggers and guard. */
static List *
helpers_of(const BloomxTracker *tracker)
{
	bool is_alone = list_length(bloomx_trackers_on(tracker->table)) == 1;
	List *helpers = bloomx_helper_triggers(tracker->filter);
	ListCell *cell;

	foreach (cell, bloomx_helper_triggers(tracker->table))
		if (is_alone || is_sibling(tracker, lfirst(cell)))
			helpers = lappend(helpers, lfirst(cell));
	return helpers;
}

static const BloomxTrigger *
helper_for(const BloomxTracker *tracker, BloomxRole role)
{
	ListCell *cell;

	foreach (cell, helpers_of(tracker))
		if (((BloomxTrigger *) lfirst(cell))->role == role)
			return lfirst(cell);
	return NULL;
}

/* Makes the helpers go when the tracker does.  A dump does not record that. */
void
bloomx_tie_helpers(const BloomxTracker *tracker)
{
	ListCell *cell;

	if (tracker->on_insert == NULL)
		return;
	foreach (cell, helpers_of(tracker))
	{
		ObjectAddress helper = address_of(lfirst(cell)),
					  owner = address_of(tracker->on_insert);

		/* In a restore, another tracker's row triggers may be still to come. */
		if (!is_sibling(tracker, lfirst(cell)))
			continue;
		deleteDependencyRecordsForClass(TriggerRelationId, helper.objectId,
										TriggerRelationId, DEPENDENCY_AUTO);
		recordDependencyOn(&helper, &owner, DEPENDENCY_AUTO);
	}
	CommandCounterIncrement();
}

/* The names have the filter's OID, unless a restore has brought a tracker that has it. */
static char *
choose_prefix(const BloomxTracker *definition)
{
	for (Oid number = definition->filter;; number++)
		if (!OidIsValid(get_trigger_oid(definition->table,
										psprintf("bloomx_%u_insert", number), true)) &&
			!OidIsValid(get_trigger_oid(definition->table,
										psprintf("bloomx_%u_end", number), true)))
			return psprintf("bloomx_%u", number);
}

static void
create_triggers(const BloomxTracker *definition)
{
	const char *schema =
		quote_identifier(get_namespace_name(bloomx_extension_schema(definition->filter)));
	char *prefix = choose_prefix(definition);
	char *source = bloomx_qualified_name(definition->table);
	char *filter = bloomx_qualified_name(definition->filter);
	char *each_row =
		psprintf("ON %s FROM %s FOR EACH ROW WHEN (%s.bloom_track_key(%s::regclass, new.tableoid, %s",
				 source, filter, schema, quote_literal_cstr(filter),
				 bloomx_key_in_row(definition->table, definition->key, "new"));
	char *action = psprintf("EXECUTE FUNCTION %s.bloom_track_row('%s')", schema,
							bloomx_format_p(definition->p));

	bloomx_run_ddl("CREATE CONSTRAINT TRIGGER %s_insert AFTER INSERT %s)) %s", prefix,
				   each_row, action);
	bloomx_run_ddl("CREATE CONSTRAINT TRIGGER %s_update AFTER UPDATE %s, %s)) %s", prefix,
				   each_row, bloomx_key_in_row(definition->table, definition->key, "old"),
				   action);
	bloomx_run_ddl("CREATE TRIGGER %s_end AFTER TRUNCATE ON %s "
				   "EXECUTE FUNCTION %s.bloom_track_statement()",
				   prefix, source, schema);
	bloomx_run_ddl("CREATE TRIGGER %s_guard BEFORE INSERT OR UPDATE OR DELETE ON %s "
				   "FOR EACH ROW EXECUTE FUNCTION %s.bloom_track_guard()",
				   prefix, filter, schema);
}

/*
 * Gives the filter to its source's owner, who needs a right on it to add a partition.  A
 * trigger can name any table that its creator has the TRIGGER right on, so only one that
 * the caller owns is given away.
 */
void
bloomx_copy_owner(const BloomxTracker *tracker)
{
	Relation source = relation_open(tracker->table, AccessShareLock);
	Oid owner = source->rd_rel->relowner;

	relation_close(source, NoLock);
	if (object_ownercheck(RelationRelationId, tracker->filter, GetUserId()))
		ATExecChangeOwner(tracker->filter, owner, true, AccessExclusiveLock);
	CommandCounterIncrement();
}

/* Is the extension's SQL new enough for the triggers that bloomx_install() makes? */
bool
bloomx_can_install(Oid extension_schema)
{
	return SearchSysCacheExists3(PROCNAMEARGSNSP, CStringGetDatum("bloom_track_guard"),
								 PointerGetDatum(buildoidvector(NULL, 0)),
								 ObjectIdGetDatum(extension_schema));
}

/*
 * Creates the triggers for a table, a filter, a key and p, and returns the tracker.  It
 * is stale until the filter has been filled.  The caller must own both tables.
 */
BloomxTracker *
bloomx_install(const BloomxTracker *definition)
{
	if (!bloomx_can_install(bloomx_extension_schema(definition->filter)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("extension \"bloomx\" is older than its library"),
				errhint("Run ALTER EXTENSION bloomx UPDATE."));
	create_triggers(definition);
	bloomx_enable_tracker(definition->table, definition->filter, BLOOMX_ENABLE_ALL);
	bloomx_enable_helpers(definition->table, BLOOMX_ENABLE_UNLESS_DISABLED);
	bloomx_enable_helpers(definition->filter, BLOOMX_ENABLE_ALL);
	bloomx_copy_owner(definition);

	BloomxTracker *tracker = bloomx_tracker_for(definition->table, definition->filter);

	bloomx_tie_helpers(tracker);
	return tracker;
}

static List *
row_triggers(const BloomxTracker *tracker)
{
	List *triggers = tracker->on_insert ? list_make1(tracker->on_insert) : NIL;

	return tracker->on_update ? lappend(triggers, tracker->on_update) : triggers;
}

static void
drop_triggers(List *triggers)
{
	ObjectAddresses *doomed = new_object_addresses();
	ListCell *cell;

	foreach (cell, triggers)
	{
		ObjectAddress address = address_of(lfirst(cell));

		add_exact_object_address(&address, doomed);
	}
	CommandCounterIncrement();
	performMultipleDeletions(doomed, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();
}

/* Drops all the triggers of a source's tracker. */
void
bloomx_uninstall(const BloomxTracker *tracker)
{
	Assert(!tracker->is_inherited);
	drop_triggers(list_concat(row_triggers(tracker), helpers_of(tracker)));
}

/* Does a source's tracker have all the triggers that bloomx_install() makes? */
bool
bloomx_is_installed(const BloomxTracker *tracker)
{
	return !tracker->lists_columns && tracker->on_insert && tracker->on_update &&
		   helper_for(tracker, BLOOMX_ON_TRUNCATE) &&
		   helper_for(tracker, BLOOMX_ON_FILTER);
}

/*
 * Has a restore finished with the four triggers of release 1.0?  It enables each right
 * after creating it, and would fail on one that had been replaced meanwhile.
 */
bool
bloomx_awaits_upgrade(const BloomxTracker *tracker)
{
	int ready = 0;
	ListCell *cell;

	if (!tracker->lists_columns || tracker->is_inherited ||
		!bloomx_tracker_fires(tracker) ||
		!bloomx_can_install(bloomx_extension_schema(tracker->filter)))
		return false;
	foreach (cell, bloomx_helper_triggers(tracker->table))
		ready += is_sibling(tracker, lfirst(cell)) &&
				 ((BloomxTrigger *) lfirst(cell))->enabled == TRIGGER_FIRES_ALWAYS;
	return ready == 2;
}

/* Replaces a source's triggers by those that bloomx_install() makes. */
BloomxTracker *
bloomx_reinstall(const BloomxTracker *tracker)
{
	bloomx_uninstall(tracker);
	return bloomx_install(tracker);
}

/*
 * DETACH takes inherited triggers off a table, but mistakes those with a FROM clause
 * for a foreign key's and leaves them.  They would go on feeding the filter, and make
 * a later ATTACH fail.
 */
void
bloomx_drop_inherited_triggers(Oid table)
{
	List *triggers = NIL;
	ListCell *cell;

	if (get_rel_relispartition(table))
		return;
	foreach (cell, bloomx_trackers_on(table))
		if (((BloomxTracker *) lfirst(cell))->is_inherited)
			triggers = list_concat(triggers, row_triggers(lfirst(cell)));
	foreach (cell, triggers)
	{
		Oid trigger = ((BloomxTrigger *) lfirst(cell))->oid;

		deleteDependencyRecordsForClass(TriggerRelationId, trigger, TriggerRelationId,
										DEPENDENCY_PARTITION_PRI);
		deleteDependencyRecordsForClass(TriggerRelationId, trigger, RelationRelationId,
										DEPENDENCY_PARTITION_SEC);
	}
	drop_triggers(triggers);
}
