/*
 * install.c
 *	  Creating, mending and dropping a tracker's triggers.
 *
 * The triggers of one tracker have names that differ only in their last word.  That is
 * how the source's statement trigger, which cannot name the filter, is matched to it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_trigger.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "admin/admin.h"
#include "core/hash.h"

static ObjectAddress
address_of(const BloomxTrigger *trigger)
{
	return (ObjectAddress){TriggerRelationId, trigger->oid, 0};
}

/* Makes it fire in logical replication too.  No event trigger is told of this. */
void
bloomx_enable_trigger(Oid table, const BloomxTrigger *trigger, BloomxEnabling enabling)
{
	if (trigger == NULL || trigger->enabled == TRIGGER_FIRES_ALWAYS ||
		(trigger->enabled != TRIGGER_FIRES_ON_ORIGIN && enabling != BLOOMX_ENABLE_ALL))
		return;

	Relation relation = relation_open(table, ShareRowExclusiveLock);

	bloomx_enable_trigger_always(relation, trigger->name);
	relation_close(relation, NoLock);

	/* Here and below, the next step reads the triggers from the catalog again. */
	CommandCounterIncrement();
}

/*
 * Enables a tracker's triggers on a table and on its partitions, and the statement
 * triggers.
 */
void
bloomx_enable_tracker(Oid table, Oid filter, BloomxEnabling enabling)
{
	foreach_ptr (BloomxTrigger, trigger, bloomx_statement_triggers(table))
		bloomx_enable_trigger(table, trigger, enabling);
	foreach_oid (member, OidIsValid(filter) ? bloomx_tables_of(table) : NIL)
	{
		const BloomxTracker *tracker = bloomx_tracker_for(member, filter);

		for (int event = 0; tracker && event < BLOOMX_EVENTS; event++)
			bloomx_enable_trigger(tracker->table, tracker->triggers[event], enabling);
	}
}

static List *
row_triggers(const BloomxTracker *tracker)
{
	List *triggers = NIL;

	for (int event = 0; event < BLOOMX_ROW_EVENTS; event++)
		if (tracker->triggers[event])
			triggers = lappend(triggers, tracker->triggers[event]);
	return triggers;
}

static bool
is_sibling(const BloomxTracker *tracker, const BloomxTrigger *trigger)
{
	const char *name = ((BloomxTrigger *) linitial(row_triggers(tracker)))->name;
	const char *last_word = strrchr(name, '_');

	return last_word && strncmp(name, trigger->name, last_word + 1 - name) == 0;
}

/* Those of the source's statement triggers that belong to this tracker. */
List *
bloomx_statement_triggers_of(const BloomxTracker *tracker)
{
	bool is_alone = list_length(bloomx_trackers_on(tracker->table)) == 1;
	List *triggers = NIL;

	foreach_ptr (BloomxTrigger, trigger, bloomx_statement_triggers(tracker->table))
		if (is_alone || is_sibling(tracker, trigger))
			triggers = lappend(triggers, trigger);
	return triggers;
}

/* Makes a trigger go when a tracker's insert trigger does, or with NULL no longer so. */
static void
tie(ObjectAddress trigger, const BloomxTracker *tracker)
{
	deleteDependencyRecordsForClass(TriggerRelationId, trigger.objectId,
									TriggerRelationId, DEPENDENCY_AUTO);
	if (tracker)
	{
		ObjectAddress owner = address_of(tracker->triggers[BLOOMX_ON_INSERT]);

		recordDependencyOn(&trigger, &owner, DEPENDENCY_AUTO);
	}
	CommandCounterIncrement();
}

/* A dump does not record the tie.  In a restore, other trackers may be still to come. */
void
bloomx_tie_statement_triggers(const BloomxTracker *tracker)
{
	foreach_ptr (BloomxTrigger, trigger, bloomx_statement_triggers(tracker->table))
		if (tracker->triggers[BLOOMX_ON_INSERT] && is_sibling(tracker, trigger))
			tie(address_of(trigger), tracker);
}

static bool
any_trigger_is_named(const char *name)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_trigger_tgname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(name));

	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 1, &key);
	bool found = HeapTupleIsValid(systable_getnext(scan));

	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/*
 * The number comes from the filter's name, so that one migration gives every database the
 * same schema.  No other table may have it either, since that could become a partition.
 */
static char *
choose_prefix(const BloomxTracker *definition)
{
	const char *name = bloomx_qualified_name(definition->filter);

	for (uint32 number = (uint32) bloomx_hash_bytes(name, strlen(name));; number++)
		if (!any_trigger_is_named(psprintf("bloomx_%u_insert", number)) &&
			!OidIsValid(get_trigger_oid(definition->table,
										psprintf("bloomx_%u_end", number), true)))
			return psprintf("bloomx_%u", number);
}

typedef struct NewTrigger
{
	Oid table;
	Oid filter;
	char *name;
	const char *function; /* its name after "bloom_" */
	char *argument;       /* or NULL */
	int16 type;           /* as in pg_trigger */
	Node *condition; /* or NULL; with one, this is a constraint trigger FROM the filter */
	bool is_internal;
} NewTrigger;

/* No name is looked up, so the user needs no rights on the schemas of the key's parts. */
static ObjectAddress
create_trigger(NewTrigger new)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);
	Oid function = bloomx_own_function(new.filter, new.function, NULL, 0);

	statement->trigname = new.name;
	statement->relation = makeRangeVar(NULL, get_rel_name(new.table), -1);
	statement->funcname = list_make1(makeString(get_func_name(function)));
	statement->args = new.argument ? list_make1(makeString(new.argument)) : NIL;
	statement->row = TRIGGER_FOR_ROW(new.type);
	statement->timing = (int16) (new.type &TRIGGER_TYPE_TIMING_MASK);
	statement->events = (int16) (new.type &TRIGGER_TYPE_EVENT_MASK);
	statement->isconstraint = new.condition != NULL;

	ObjectAddress trigger =
		CreateTriggerFiringOn(statement, NULL, new.table,
							  new.condition ? new.filter : InvalidOid, InvalidOid,
							  InvalidOid, function, InvalidOid, new.condition,
							  new.is_internal, false, TRIGGER_FIRES_ALWAYS);

	/* The server records what a condition uses only if it has parsed that itself. */
	if (new.condition)
	{
		RangeTblEntry *row = makeNode(RangeTblEntry);

		row->rtekind = RTE_RELATION;
		row->relid = new.table;
		recordDependencyOnExpr(&trigger, new.condition, list_make2(row, row),
							   DEPENDENCY_NORMAL);
	}
	CommandCounterIncrement();
	return trigger;
}

static Node *
key_in_row(Node *key, int row)
{
	key = copyObjectImpl(key);
	ChangeVarNodes(key, 1, row, 0);
	return key;
}

/* The call of bloom_track_key() for one event.  A deleted row has a null as its new key. */
static Node *
make_condition(const BloomxTracker *definition, int event)
{
	static const Oid types[] = {REGCLASSOID, OIDOID, ANYOID, ANYOID};
	Node *key = definition->key;
	bool is_delete = event == BLOOMX_ON_DELETE;
	List *arguments =
		list_make3(makeConst(REGCLASSOID, -1, InvalidOid, sizeof(Oid),
							 ObjectIdGetDatum(definition->filter), false, true),
				   makeVar(is_delete ? PRS2_OLD_VARNO : PRS2_NEW_VARNO,
						   TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0),
				   is_delete ? (Node *) makeNullConst(BOOLOID, -1, InvalidOid)
							 : key_in_row(key, PRS2_NEW_VARNO));

	if (event != BLOOMX_ON_INSERT)
		arguments = lappend(arguments, key_in_row(key, PRS2_OLD_VARNO));
	return (Node *) makeFuncExpr(bloomx_own_function(definition->filter, "track_key",
													 types, list_length(arguments)),
								 BOOLOID, arguments, InvalidOid, exprCollation(key),
								 COERCE_EXPLICIT_CALL);
}

static void
create_source_triggers(const BloomxTracker *definition)
{
	static const char *const words[] = {"insert", "update", "delete"};
	static const int16 types[] = {TRIGGER_TYPE_INSERT, TRIGGER_TYPE_UPDATE,
								  TRIGGER_TYPE_DELETE};
	int events =
		definition->mode == BLOOMX_COUNTS_ROWS ? BLOOMX_ROW_EVENTS : BLOOMX_ON_DELETE;
	char *prefix = choose_prefix(definition);

	for (int event = 0; event < events; event++)
		create_trigger((NewTrigger){definition->table, definition->filter,
									psprintf("%s_%s", prefix, words[event]), "track_row",
									bloomx_format_p(definition->p),
									(int16) (TRIGGER_TYPE_ROW | types[event]),
									.condition = make_condition(definition, event)});
	create_trigger((NewTrigger){definition->table, definition->filter,
								psprintf("%s_end", prefix), "track_statement",
								.type = TRIGGER_TYPE_TRUNCATE});
}

static void
create_truncate_trigger(const BloomxTracker *tracker, const char *name, int16 timing)
{
	tie(create_trigger((NewTrigger){tracker->table, tracker->filter, pstrdup(name),
									"track_statement", psprintf("%u", tracker->filter),
									(int16) (TRIGGER_TYPE_TRUNCATE | timing),
									.is_internal = true}),
		tracker);
}

/*
 * Gives the source, and each table that holds rows, triggers for its own TRUNCATE, since
 * statement triggers are not inherited.  They are internal, so that no dump has them.
 * Triggers fire in the order of their names, and these are to be next to the truncation.
 */
void
bloomx_install_truncate_triggers(Oid table, Oid filter)
{
	foreach_oid (member, bloomx_tables_of(table))
	{
		const BloomxTracker *tracker = bloomx_tracker_for(member, filter);

		if (tracker == NULL || !tracker->fires || tracker->triggers[BLOOMX_ON_TRUNCATE] ||
			(tracker->is_inherited && !tracker->holds_rows))
			continue;
		create_truncate_trigger(tracker, "zz_bloomx_truncate", TRIGGER_TYPE_BEFORE);
		create_truncate_trigger(tracker, "00_bloomx_truncate", TRIGGER_TYPE_AFTER);
	}
}

/* Gives a filter table a guard that always fires, and that outlasts any tracker. */
void
bloomx_install_guard(Oid filter)
{
	const BloomxTrigger *guard = bloomx_guard_of(filter);

	if (guard)
	{
		tie(address_of(guard), NULL);
		bloomx_enable_trigger(filter, guard, BLOOMX_ENABLE_ALL);
	}
	else
		create_trigger((NewTrigger){filter, filter, pstrdup("bloomx_guard"),
									"track_guard",
									.type = TRIGGER_TYPE_ROW | TRIGGER_TYPE_BEFORE |
											TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE |
											TRIGGER_TYPE_DELETE});
}

/*
 * Gives the filter to its source's owner, who needs a right on it to add a partition.  A
 * trigger can name any table that its creator has the TRIGGER right on, so only one that
 * the caller owns is given away.
 */
void
bloomx_copy_owner(const BloomxTracker *tracker)
{
	if (object_ownercheck(RelationRelationId, tracker->filter, GetUserId()))
		ATExecChangeOwner(tracker->filter, bloomx_owner_of(tracker->table), true,
						  AccessExclusiveLock);
	CommandCounterIncrement();
}

/* A crash must empty the filter if, and only if, it empties one of the source's tables. */
void
bloomx_copy_persistence(const BloomxTracker *tracker)
{
	bool is_unlogged = bloomx_needs_unlogged_filter(tracker);

	if (is_unlogged !=
		(bloomx_persistence_of(tracker->filter) == RELPERSISTENCE_UNLOGGED))
		bloomx_run_ddl("ALTER TABLE %s SET %s", bloomx_qualified_name(tracker->filter),
					   is_unlogged ? "UNLOGGED" : "LOGGED");
}

/*
 * Creates the triggers for a table, a filter, a mode, a key and p, and returns the
 * tracker.  It is stale until the filter has been filled.  The caller owns both tables.
 */
BloomxTracker *
bloomx_install(const BloomxTracker *definition)
{
	bloomx_check_no_pending_detach(definition->table);
	create_source_triggers(definition);
	bloomx_store_mode(definition->filter, definition->mode);
	bloomx_install_guard(definition->filter);
	bloomx_install_truncate_triggers(definition->table, definition->filter);
	bloomx_copy_owner(definition);

	BloomxTracker *tracker = bloomx_tracker_for(definition->table, definition->filter);

	bloomx_tie_statement_triggers(tracker);
	return tracker;
}

static void
drop_triggers(List *triggers)
{
	ObjectAddresses *doomed = new_object_addresses();

	foreach_ptr (BloomxTrigger, trigger, triggers)
	{
		ObjectAddress address = address_of(trigger);

		add_exact_object_address(&address, doomed);
	}

	/* The dependencies that our caller has just removed must not be followed. */
	CommandCounterIncrement();
	performMultipleDeletions(doomed, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();
}

/* Drops all the triggers of a source's tracker.  The filter keeps its mode and guard. */
void
bloomx_uninstall(const BloomxTracker *tracker)
{
	Assert(!tracker->is_inherited);
	drop_triggers(
		list_concat(row_triggers(tracker), bloomx_statement_triggers_of(tracker)));
}

/* Does the source itself have just the triggers that bloomx_install() makes? */
bool
bloomx_is_installed(const BloomxTracker *tracker)
{
	return !tracker->lists_columns && tracker->triggers[BLOOMX_ON_INSERT] &&
		   tracker->triggers[BLOOMX_ON_UPDATE] &&
		   (tracker->triggers[BLOOMX_ON_DELETE] != NULL) ==
			   (tracker->mode == BLOOMX_COUNTS_ROWS) &&
		   bloomx_statement_triggers_of(tracker) != NIL;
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

	Assert(!get_rel_relispartition(table));
	foreach_ptr (BloomxTracker, tracker, bloomx_trackers_on(table))
		if (tracker->is_inherited)
			triggers = list_concat(triggers, row_triggers(tracker));
	foreach_ptr (BloomxTrigger, trigger, triggers)
	{
		deleteDependencyRecordsForClass(TriggerRelationId, trigger->oid,
										TriggerRelationId, DEPENDENCY_PARTITION_PRI);
		deleteDependencyRecordsForClass(TriggerRelationId, trigger->oid,
										RelationRelationId, DEPENDENCY_PARTITION_SEC);
	}
	drop_triggers(triggers);
}
