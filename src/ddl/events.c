/*
 * events.c
 *	  The event triggers, which keep a tracker current through changes to its tables.
 *
 * No answer depends on it: where it does not run, the tracker is found to be stale.  It
 * has only the command's names to go by, and with a concurrent rename those may not be
 * what the command checked.  So it does only what is right for any table at any time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/event_trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "calls/calls.h"
#include "ddl/ddl.h"
#include "upkeep/upkeep.h"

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
catch_up(Oid table)
{
	foreach_ptr (BloomxTracker, tracker, bloomx_trackers_on(table))
		bloomx_catch_up(table, tracker->filter, false);
}

/* A plain ENABLE TRIGGER would leave out logical replication.  A restore ends with one. */
static void
follow_enabling(Oid table)
{
	bloomx_enable_tracker(table, InvalidOid, BLOOMX_ENABLE_IF_ENABLED);
	foreach_ptr (const BloomxTracker, tracker, bloomx_trackers_on(table))
	{
		if (!bloomx_is_owners_tracker(tracker) || bloomx_upgrade_if_restored(tracker))
			continue;
		if (!tracker->is_inherited)
			bloomx_tie_statement_triggers(tracker);
		bloomx_enable_tracker(table, tracker->filter, BLOOMX_ENABLE_IF_ENABLED);
		bloomx_catch_up(table, tracker->filter, false);
	}
}

/* A restore with --disable-triggers must not get rows past a tracked filter's guard. */
static void
follow_trigger_change(Oid table, bool is_enabling)
{
	const BloomxTrigger *guard = bloomx_guard_of(table);
	bool must_fire = guard && OidIsValid(bloomx_source_of(table));

	if (must_fire && guard->enabled != TRIGGER_FIRES_ALWAYS &&
		guard->enabled != TRIGGER_FIRES_ON_ORIGIN)
		ereport(NOTICE,
				errmsg("trigger \"%s\" of tracked filter table \"%s\" stays enabled",
					   guard->name, get_rel_name(table)),
				errdetail(
					"It keeps the filter from taking keys that its source does not have."));
	bloomx_enable_trigger(table, guard,
						  must_fire ? BLOOMX_ENABLE_ALL : BLOOMX_ENABLE_IF_ENABLED);
	if (is_enabling)
		follow_enabling(table);
	else
		catch_up(table);
}

/* The second table of a restore is refused.  The first may still be getting its rows. */
static void
follow_new_trigger(const BloomxTracker *source)
{
	bloomx_check_only_source(source);
	if (bloomx_is_unique(source->filter) && bloomx_awaits_restore(source->filter))
		bloomx_lock_for_session(source->filter, BLOOMX_LOCK_RESTORE);
}

static void
for_own_trackers(Oid table, void (*action)(const BloomxTracker *tracker))
{
	foreach_ptr (BloomxTracker, tracker, bloomx_trackers_on(table))
		if (!tracker->is_inherited)
			action(tracker);
}

/* A generated column has changed, in the table and in its partitions. */
static void
follow_rewrite(Oid table)
{
	foreach_oid (member, bloomx_tables_of(table))
		catch_up(member);
}

/* Like an insert, rows that are attached must be checked now or be refused. */
static void
follow_attachment(Oid table)
{
	foreach_ptr (BloomxTracker, tracker, bloomx_trackers_on(table))
	{
		BloomxDescription *description = &bloomx_handle(tracker->filter)->description;

		bloomx_catch_up(table, tracker->filter, true);
		if (!bloomx_is_unique(tracker->filter) ||
			(bloomx_described(description)->is_current &&
			 description->why_restoring == NULL &&
			 bloomx_tracked_table(description, table)->listed_in ==
				 description->judgements))
			continue;

		Snapshot latest = bloomx_latest_snapshot();

		foreach_oid (member, bloomx_tables_of(table))
			if (bloomx_has_rows(member, latest))
			{
				bloomx_require_current(tracker->filter);
				break;
			}
		UnregisterSnapshot(latest);
	}
}

static void
follow_detachment(Oid table)
{
	if (!OidIsValid(table) || get_rel_relispartition(table))
		return;
	foreach_ptr (const BloomxTracker, tracker, bloomx_trackers_on(table))
		if (tracker->is_inherited && tracker->mode == BLOOMX_COUNTS_ROWS)
			bloomx_release_partition(table, tracker->filter);
	bloomx_drop_inherited_triggers(table);
}

/* The trackers whose filter or table this is. */
static List *
trackers_involving(Oid table)
{
	Oid source = bloomx_source_of(table);

	return OidIsValid(source) ? bloomx_complete_trackers(source, table)
							  : bloomx_trackers_on(table);
}

/*
 * If a crash could have emptied a table and not its filter, no change may hide that.  No
 * crash has come since we made it unlogged ourselves.
 */
static void
before_persistence(const AlterTableStmt *statement)
{
	foreach_node (AlterTableCmd, command, statement->cmds)
		foreach_ptr (const BloomxTracker, tracker,
					 command->subtype == AT_SetLogged ||
							 command->subtype == AT_SetUnLogged
						 ? trackers_involving(table_named(statement->relation))
						 : NIL)
			if (bloomx_outlasts_table(tracker) &&
				!bloomx_is_changed_by_us(RELOID, tracker->table))
				bloomx_revoke_stamp(tracker,
									bloomx_stamp_of(bloomx_latest_stamps(tracker->filter,
																		 tracker->table),
													tracker->table));
}

/* A rewrite copies a filter table's latest rows, and shows them to our own snapshot. */
static void
before_rewrite(Oid table)
{
	if (bloomx_guard_of(table) == NULL)
		return;

	Snapshot latest = bloomx_latest_snapshot();

	bloomx_note_rows_read(table, table, latest);
	UnregisterSnapshot(latest);
}

static void
follow_persistence(Oid table)
{
	for_own_trackers(table, bloomx_copy_persistence);
	foreach_ptr (BloomxTracker, tracker, trackers_involving(table))
		bloomx_check_persistence(tracker);
}

/*
 * A rename keeps writers out, since until it commits they would add keys with the old
 * label.  An added label matters only if the server has had to renumber the others.
 */
static void
follow_new_label(Oid type, bool is_rename)
{
	LOCKMODE lock = is_rename ? ShareLock : AccessShareLock;

	foreach_ptr (const BloomxTracker, tracker, bloomx_all_trackers())
	{
		if (!list_member_oid(bloomx_enums_in(tracker->key), type) ||
			isOtherTempNamespace(get_rel_namespace(tracker->table)))
			continue;
		LockRelationOid(tracker->table, lock);
		find_all_inheritors(tracker->table, lock, NULL);
		bloomx_catch_up(tracker->table, tracker->filter, false);
	}
}

/* Refuses a table that has come to inherit from a tracked one. */
static void
check_parents(Oid table)
{
	foreach_ptr (HeapTupleData, row,
				 bloomx_catalog_rows(InheritsRelationId, InheritsRelidSeqnoIndexId,
									 Anum_pg_inherits_inhrelid, table, NULL))
	{
		Oid parent = ((Form_pg_inherits) GETSTRUCT(row))->inhparent;

		if (bloomx_trackers_on(parent) != NIL)
			bloomx_check_no_heirs(parent);
	}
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
			follow_attachment(table_named(castNode(PartitionCmd, command->def)->name));
			break;
		case AT_DetachPartition:
		case AT_DetachPartitionFinalize:
			follow_detachment(table_named(castNode(PartitionCmd, command->def)->name));
			break;
		case AT_SetLogged:
		case AT_SetUnLogged:
			follow_persistence(table);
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

/* A command that IF NOT EXISTS has skipped says nothing of the table that is there. */
static void
follow_on_commit(Oid table, OnCommitAction action, bool may_be_skipped)
{
	if (action == ONCOMMIT_DELETE_ROWS ||
		bloomx_persistence_of(table) != RELPERSISTENCE_TEMP)
		return;
	SPI_connect();
	if (!may_be_skipped ||
		(SPI_execute("SELECT FROM pg_catalog.pg_event_trigger_ddl_commands()", true, 1) ==
			 SPI_OK_SELECT &&
		 SPI_processed > 0))
		bloomx_note_keeps_rows(table);
	SPI_finish();
}

static void
follow_creation(const CreateStmt *creation, Oid table)
{
	follow_on_commit(table, creation->oncommit, creation->if_not_exists);
	if (creation->partbound)
		catch_up(table);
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

	foreach_ptr (CreateStmt, element, creation->schemaElts)
		if (IsA(element, CreateStmt))
			follow_creation(element,
							get_relname_relid(element->relation->relname, schema));
}

/* Each pointer is used only if the statement is of its type. */
static void
follow(Node *statement, Oid extension_schema)
{
	const AlterTableStmt *alteration = (AlterTableStmt *) statement;
	const CreateTableAsStmt *copy = (CreateTableAsStmt *) statement;
	const CreateTrigStmt *trigger = (CreateTrigStmt *) statement;
	const AlterEnumStmt *label = (AlterEnumStmt *) statement;
	const RenameStmt *renaming = (RenameStmt *) statement;

	if (IsA(statement, AlterTableStmt))
	{
		Oid table = table_named(alteration->relation);

		bloomx_check_still_filter(table);
		bloomx_after_retyping(alteration);
		foreach_node (AlterTableCmd, command, OidIsValid(table) ? alteration->cmds : NIL)
			follow_alteration(table, command);
	}
	else if (IsA(statement, CreateStmt) || IsA(statement, CreateForeignTableStmt))
		follow_creation((CreateStmt *) statement,
						table_created(((CreateStmt *) statement)->relation));
	else if (IsA(statement, CreateSchemaStmt))
		follow_new_schema((CreateSchemaStmt *) statement);
	else if (IsA(statement, CreateTableAsStmt))
		follow_on_commit(table_created(copy->into->rel), copy->into->onCommit,
						 copy->if_not_exists);
	else if (IsA(statement, CreateTrigStmt) && trigger->constrrel)
		for_own_trackers(table_named(trigger->relation), follow_new_trigger);
	else if (IsA(statement, AlterEnumStmt))
		follow_new_label(typenameTypeId(NULL, makeTypeNameFromNameList(label->typeName)),
						 label->oldVal != NULL);
	else if (IsA(statement, GrantStmt) && !((GrantStmt *) statement)->is_grant)
		bloomx_warn_of_revocation(extension_schema);
	else if (IsA(statement, RenameStmt) && renaming->renameType == OBJECT_COLUMN)
		bloomx_check_still_filter(table_named(renaming->relation));
	else if (IsA(statement, RenameStmt) && renaming->renameType == OBJECT_TRIGGER)
		catch_up(table_named(renaming->relation));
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
		follow(event->parsetree, get_func_namespace(fcinfo->flinfo->fn_oid));
	else if (strcmp(event->event, "table_rewrite") == 0)
		before_rewrite(
			DatumGetObjectId(OidFunctionCall0(F_PG_EVENT_TRIGGER_TABLE_REWRITE_OID)));
	else
	{
		bloomx_check_command(event->parsetree);
		if (IsA(event->parsetree, AlterTableStmt))
		{
			before_persistence((AlterTableStmt *) event->parsetree);
			bloomx_before_retyping((AlterTableStmt *) event->parsetree);
		}
	}
	PopActiveSnapshot();
	PG_RETURN_VOID();
}
