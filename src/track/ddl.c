/*
 * ddl.c
 *	  The event triggers, which keep a tracker current through changes to its tables.
 *
 * No answer depends on it: where it does not run, the tracker is found to be stale.  It
 * has only the command's names to go by, and with a concurrent rename those may not be
 * what the command checked.  So it does only what is right for any table at any time.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "table/rights.h"
#include "track/install.h"
#include "track/meaning.h"
#include "track/refill.h"
#include "track/retype.h"
#include "track/trackable.h"
#include "track/upgrade.h"

static Oid
table_named(const RangeVar *name)
{
	return RangeVarGetRelid(name, NoLock, true);
}

/* A new table need not be the first of its name in the search path. */
static Oid
table_created(const RangeVar *name)
{
	return get_relname_relid(name->relname, RangeVarGetCreationNamespace(name));
}

static void
catch_up(Oid table, BloomxTrust trust)
{
	ListCell *cell;

	foreach (cell, bloomx_trackers_on(table))
		bloomx_catch_up(table, ((BloomxTracker *) lfirst(cell))->filter, trust);
}

static bool
owns_both(const BloomxTracker *tracker)
{
	return object_ownercheck(RelationRelationId, tracker->table, GetUserId()) &&
		   object_ownercheck(RelationRelationId, tracker->filter, GetUserId());
}

/*
 * A plain ENABLE TRIGGER would leave out logical replication.  A restore ends with an
 * ENABLE too, and its stamps must not be taken for those of pg_upgrade.
 */
static void
follow_enabling(Oid table)
{
	ListCell *cell;

	bloomx_enable_helpers(table, BLOOMX_ENABLE_UNLESS_DISABLED);
	foreach (cell, bloomx_trackers_on(table))
	{
		const BloomxTracker *tracker = lfirst(cell);

		if (!bloomx_is_owners_tracker(tracker))
			continue;
		if (bloomx_awaits_upgrade(tracker) && owns_both(tracker))
		{
			bloomx_upgrade_tracker(tracker);
			continue;
		}
		if (!tracker->is_inherited)
			bloomx_tie_helpers(tracker);
		bloomx_enable_tracker(table, tracker->filter, BLOOMX_ENABLE_UNLESS_DISABLED);
		bloomx_catch_up(table, tracker->filter, BLOOMX_TRUST_EXACT);
	}
}

/* A restore with --disable-triggers must not get rows past a filter's guard. */
static void
follow_trigger_change(Oid table, bool is_enabling)
{
	const BloomxTracker *tracker = bloomx_source_tracker(table);

	if (tracker)
	{
		bloomx_enable_helpers(table, BLOOMX_ENABLE_ALL);
		bloomx_tie_helpers(tracker);
	}
	else if (is_enabling)
		follow_enabling(table);
	else
		catch_up(table, BLOOMX_TRUST_UPGRADED);
}

/* A crash must empty the filter if, and only if, it empties the source. */
static void
copy_persistence(const BloomxTracker *tracker)
{
	bloomx_run_ddl("ALTER TABLE %s SET %s", bloomx_qualified_name(tracker->filter),
				   get_rel_persistence(tracker->table) == RELPERSISTENCE_PERMANENT
					   ? "LOGGED"
					   : "UNLOGGED");
}

static void
for_own_trackers(Oid table, void (*action)(const BloomxTracker *tracker))
{
	ListCell *cell;

	foreach (cell, bloomx_trackers_on(table))
		if (!((BloomxTracker *) lfirst(cell))->is_inherited)
			action(lfirst(cell));
}

static void
read_again(const BloomxTracker *tracker)
{
	bloomx_catch_up(tracker->table, tracker->filter, BLOOMX_TRUST_EXACT);
}

/* A generated column has changed, in the table and in its partitions. */
static void
follow_rewrite(Oid table)
{
	ListCell *cell;

	catch_up(table, BLOOMX_TRUST_EXACT);
	for_each_from(cell, find_all_inheritors(table, NoLock, NULL), 1)
		for_own_trackers(lfirst_oid(cell), read_again);
}

/*
 * A rename keeps writers out, since until it commits they would add keys with the old
 * label.  An added label matters only if the server has had to renumber the others.
 */
static void
follow_new_label(Oid type, bool is_rename)
{
	LOCKMODE lock = is_rename ? ShareLock : AccessShareLock;
	ListCell *cell;

	foreach (cell, bloomx_all_trackers())
	{
		const BloomxTracker *tracker = lfirst(cell);

		if (!list_member_oid(bloomx_enums_in(tracker->key), type) ||
			isOtherTempNamespace(get_rel_namespace(tracker->table)))
			continue;
		bloomx_lock_with_partitions(tracker->table, lock);
		bloomx_catch_up(tracker->table, tracker->filter,
						is_rename ? BLOOMX_TRUST_EXACT : BLOOMX_TRUST_UPGRADED);
	}
}

/* The filter's stamps, if none of them vouches for its source any more. */
static List *
outdated_stamps(const BloomxTracker *tracker)
{
	BloomxTable filter;

	bloomx_table_open(&filter, tracker->filter, AccessShareLock);

	Snapshot latest = bloomx_latest_snapshot(tracker->filter, CurrentResourceOwner);
	List *stamps = bloomx_read_stamps(&filter, latest);

	UnregisterSnapshot(latest);
	bloomx_table_close(&filter);
	return bloomx_find_stamp(stamps, tracker, BLOOMX_TRUST_UPGRADED) ? NIL : stamps;
}

/*
 * Stamps for a function's old body would match again if that body came back, although
 * rows have had other keys meanwhile.  Writers that still use the old body are waited
 * for, so that a rebuild sees their rows.
 */
static void
follow_new_body(char *function)
{
	ListCell *cell, *stamp;

	foreach (cell, bloomx_all_trackers())
	{
		const BloomxTracker *tracker = lfirst(cell);

		if (!bloomx_tracker_fires(tracker) || !bloomx_key_calls(tracker->key, function) ||
			isOtherTempNamespace(get_rel_namespace(tracker->table)))
			continue;
		bloomx_lock_source(tracker->filter);
		if (outdated_stamps(tracker) == NIL)
			continue;
		bloomx_lock_with_partitions(tracker->table, ShareLock);
		foreach (stamp, outdated_stamps(tracker))
			bloomx_delete_stamp(tracker->filter, lfirst(stamp));
	}
	CommandCounterIncrement();
}

/* Refuses a table that has come to inherit from a tracked one. */
static void
check_parents(Oid table)
{
	Relation catalog = table_open(InheritsRelationId, AccessShareLock);
	ScanKeyData key;
	HeapTuple row;

	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));

	SysScanDesc scan =
		systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);

	while ((row = systable_getnext(scan)) != NULL)
		if (bloomx_trackers_on(((Form_pg_inherits) GETSTRUCT(row))->inhparent) != NIL)
			bloomx_check_no_heirs(((Form_pg_inherits) GETSTRUCT(row))->inhparent);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

static void
follow_alteration(Oid table, const AlterTableCmd *command)
{
	switch (command->subtype)
	{
		case AT_EnableTrig:
		case AT_EnableAlwaysTrig:
		case AT_EnableReplicaTrig:
		case AT_EnableTrigAll:
		case AT_EnableTrigUser:
			follow_trigger_change(table, true);
			break;
		case AT_DisableTrig:
		case AT_DisableTrigAll:
		case AT_DisableTrigUser:
			follow_trigger_change(table, false);
			break;
		case AT_AttachPartition:
			catch_up(table_named(castNode(PartitionCmd, command->def)->name),
					 BLOOMX_TRUST_EXACT);
			break;
		case AT_DetachPartition:
		case AT_DetachPartitionFinalize:
			bloomx_drop_inherited_triggers(
				table_named(castNode(PartitionCmd, command->def)->name));
			break;
		case AT_SetLogged:
		case AT_SetUnLogged:
			for_own_trackers(table, copy_persistence);
			break;
		case AT_ChangeOwner:
			for_own_trackers(table, bloomx_copy_owner);
			break;
		case AT_AddInherit:
			check_parents(table);
			break;
		default:
			if (command->subtype == AT_DropExpression ||
				bloomx_is_set_expression(command->subtype))
				follow_rewrite(table);
	}
}

static void
follow_creation(const CreateStmt *creation, Oid table)
{
	if (creation->oncommit == ONCOMMIT_DELETE_ROWS)
		bloomx_note_emptied_on_commit(table);
	if (creation->partbound)
		catch_up(table, BLOOMX_TRUST_UPGRADED);
	else if (creation->inhRelations != NIL)
		check_parents(table);
}

static void
follow_new_schema(const CreateSchemaStmt *creation)
{
	Oid schema =
		get_namespace_oid(creation->schemaname ? creation->schemaname
											   : get_rolespec_name(creation->authrole),
						  true);
	ListCell *cell;

	foreach (cell, creation->schemaElts)
		if (IsA(lfirst(cell), CreateStmt))
			follow_creation(lfirst(cell), get_relname_relid(((CreateStmt *) lfirst(cell))
																->relation->relname,
															schema));
}

static void
follow(Node *statement)
{
	ListCell *cell;

	if (IsA(statement, AlterTableStmt))
	{
		Oid table = table_named(((AlterTableStmt *) statement)->relation);

		bloomx_after_alteration((AlterTableStmt *) statement);
		foreach (cell, ((AlterTableStmt *) statement)->cmds)
			if (OidIsValid(table))
				follow_alteration(table, lfirst(cell));
	}
	else if (IsA(statement, CreateStmt) || IsA(statement, CreateForeignTableStmt))
		follow_creation((CreateStmt *) statement,
						table_created(((CreateStmt *) statement)->relation));
	else if (IsA(statement, CreateSchemaStmt))
		follow_new_schema((CreateSchemaStmt *) statement);
	else if (IsA(statement, CreateTableAsStmt) &&
			 ((CreateTableAsStmt *) statement)->into->onCommit == ONCOMMIT_DELETE_ROWS)
		bloomx_note_emptied_on_commit(
			table_created(((CreateTableAsStmt *) statement)->into->rel));
	else if (IsA(statement, AlterEnumStmt))
		follow_new_label(typenameTypeId(NULL,
										makeTypeNameFromNameList(
											((AlterEnumStmt *) statement)->typeName)),
						 ((AlterEnumStmt *) statement)->oldVal != NULL);
	else if (IsA(statement, CreateFunctionStmt) &&
			 ((CreateFunctionStmt *) statement)->replace)
		follow_new_body(strVal(llast(((CreateFunctionStmt *) statement)->funcname)));
	else if (IsA(statement, RenameStmt) &&
			 ((RenameStmt *) statement)->renameType == OBJECT_TRIGGER)
		catch_up(table_named(((RenameStmt *) statement)->relation),
				 BLOOMX_TRUST_UPGRADED);
}

PG_FUNCTION_INFO_V1(bloomx_track_ddl);
Datum
bloomx_track_ddl(PG_FUNCTION_ARGS)
{
	const EventTriggerData *event = (EventTriggerData *) fcinfo->context;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function is only for the event trigger of bloomx"));

	/* pg_upgrade restores the schema while the tables' files are still to come. */
	if (IsBinaryUpgrade)
		PG_RETURN_VOID();

	/* DETACH CONCURRENTLY ends in a transaction of its own, with no snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	if (strcmp(event->event, "ddl_command_end") == 0)
		follow(event->parsetree);
	else if (IsA(event->parsetree, AlterTableStmt))
		bloomx_before_alteration((AlterTableStmt *) event->parsetree);
	PopActiveSnapshot();
	PG_RETURN_VOID();
}
