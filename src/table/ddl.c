/*
 * ddl.c
 *	  The event trigger, for changes to a tracked table that fire no other trigger.
 *
 * It runs after the command, and has only the command's names to go by.  With
 * IF EXISTS or a concurrent rename those may not be what the command checked, so
 * nothing here relies on that check.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "table/create.h"
#include "table/rows.h"
#include "table/tracking.h"

/* Brings a table's rows into its ancestors' filters, its own, or both. */
static void
catch_up(Oid relid, Oid row_function, bool of_ancestors, bool own)
{
	Relation table = relation_open(relid, AccessShareLock);
	ListCell *cell;

	foreach (cell, bloomx_trackers_on(table, row_function))
		if (((Trigger *) lfirst(cell))->tgisclone ? of_ancestors : own)
			bloomx_catch_up(table, lfirst(cell));
	relation_close(table, NoLock);
}

/* SET EXPRESSION rewrites a generated column, in the table and in its partitions. */
static void
follow_rewrite(Oid relid, Oid row_function)
{
	ListCell *cell;

	bloomx_check_owner(relid);
	foreach (cell, find_all_inheritors(relid, AccessShareLock, NULL))
		catch_up(lfirst_oid(cell), row_function, lfirst_oid(cell) == relid, true);
}

/*
 * DETACH takes copied triggers off the table, but mistakes those with a FROM
 * clause for a foreign key's and leaves them.  They would go on feeding the
 * filter, and make a later ATTACH fail.
 */
static void
drop_copied_triggers(Oid relid, Oid row_function)
{
	Relation table = relation_open(relid, AccessShareLock);
	TriggerDesc *triggers =
		table->rd_rel->relispartition ? NULL : CopyTriggerDesc(table->trigdesc);
	ObjectAddresses *doomed = new_object_addresses();

	relation_close(table, NoLock);
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];

		if (trigger->tgfoid != row_function || !trigger->tgisclone)
			continue;
		deleteDependencyRecordsForClass(TriggerRelationId, trigger->tgoid,
										TriggerRelationId, DEPENDENCY_PARTITION_PRI);
		deleteDependencyRecordsForClass(TriggerRelationId, trigger->tgoid,
										RelationRelationId, DEPENDENCY_PARTITION_SEC);
		add_exact_object_address(&(ObjectAddress){TriggerRelationId, trigger->tgoid, 0},
								 doomed);
	}
	CommandCounterIncrement();
	performMultipleDeletions(doomed, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
}

/* A crash must empty the filter if, and only if, it empties the source. */
static void
copy_persistence(Oid relid, Oid row_function)
{
	Relation source = relation_open(relid, AccessShareLock);
	ListCell *cell;

	foreach (cell, bloomx_trackers_on(source, row_function))
		if (!((Trigger *) lfirst(cell))->tgisclone)
			bloomx_run_ddl(
				psprintf("ALTER TABLE %s SET %s",
						 bloomx_qualified_name(((Trigger *) lfirst(cell))->tgconstrrelid),
						 RelationIsPermanent(source) ? "LOGGED" : "UNLOGGED"));
	relation_close(source, NoLock);
}

static void
check_inheritance(Oid row_function)
{
	ListCell *cell;

	foreach (cell, bloomx_sources(InvalidOid, row_function))
		bloomx_check_no_heirs(lfirst_oid(cell));
}

static Oid
partition_of(const AlterTableCmd *command)
{
	return RangeVarGetRelid(castNode(PartitionCmd, command->def)->name, NoLock, false);
}

static void
follow_alteration(Oid relid, const AlterTableCmd *command, Oid row_function)
{
	AlterTableType type = command->subtype;

	if (type == AT_AttachPartition)
	{
		Oid partition = partition_of(command);

		bloomx_check_owner(partition);
		catch_up(partition, row_function, true, false);
	}
	else if (type == AT_DetachPartition || type == AT_DetachPartitionFinalize)
		drop_copied_triggers(partition_of(command), row_function);
	else if (type == AT_SetLogged || type == AT_SetUnLogged)
		copy_persistence(relid, row_function);
	else if (type == AT_AddInherit)
		check_inheritance(row_function);
	else if (bloomx_is_set_expression(type))
		follow_rewrite(relid, row_function);
}

static bool
may_create_heir(const Node *statement)
{
	if (IsA(statement, CreateStmt) || IsA(statement, CreateForeignTableStmt))
		return ((const CreateStmt *) statement)->inhRelations != NIL &&
			   ((const CreateStmt *) statement)->partbound == NULL;
	return IsA(statement, CreateSchemaStmt) &&
		   ((const CreateSchemaStmt *) statement)->schemaElts != NIL;
}

PG_FUNCTION_INFO_V1(bloomx_track_ddl);
Datum
bloomx_track_ddl(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function is only for the event trigger of bloomx"));

	Node *statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	Oid row_function = bloomx_trigger_function(fcinfo, BLOOMX_ROW_FUNCTION);
	Oid altered =
		IsA(statement, AlterTableStmt)
			? RangeVarGetRelid(((AlterTableStmt *) statement)->relation, NoLock, true)
			: InvalidOid;
	ListCell *cell;

	/* DETACH CONCURRENTLY ends in a transaction of its own, with no snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	if (OidIsValid(altered))
	{
		foreach (cell, ((AlterTableStmt *) statement)->cmds)
			follow_alteration(altered, lfirst(cell), row_function);
	}
	else if (may_create_heir(statement))
		check_inheritance(row_function);
	PopActiveSnapshot();
	PG_RETURN_VOID();
}
