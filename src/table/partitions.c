/*
 * partitions.c
 *	  The event trigger for rows that join a tracked table without an insert.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_trigger.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "table/tracking.h"

/* The attached table has copies of its new ancestors' trackers by now. */
static void
load_attached(Relation partition, Oid row_function)
{
	ListCell *cell;

	foreach (cell, bloomx_trackers_on(partition, row_function))
	{
		Trigger *tracker = lfirst(cell);
		List *columns = bloomx_tracked_columns(partition, tracker);
		BloomxLoad load;

		if (!tracker->tgisclone)
			continue;
		bloomx_load_begin(&load, get_rel_name(tracker->tgconstrrelid));
		bloomx_scan_source(&load, partition, columns);
		bloomx_load_finish(&load, tracker->tgconstrrelid,
						   bloomx_key_columns(partition, columns)->kind->key_type);
	}
}

/*
 * DETACH takes copied triggers off the table, but mistakes those with a FROM
 * clause for a foreign key's and leaves them.  They would go on feeding the
 * filter, and make a later ATTACH fail.
 */
static ObjectAddresses *
release_copied_triggers(Relation partition, Oid row_function)
{
	TriggerDesc *triggers = CopyTriggerDesc(partition->trigdesc);
	ObjectAddresses *doomed = new_object_addresses();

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
	return doomed;
}

static void
refuse_child_of(const RangeVar *name, Oid row_function)
{
	Relation parent = relation_openrv(name, AccessShareLock);

	if (bloomx_trackers_on(parent, row_function) != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot inherit from \"%s\", which a filter table tracks",
					   name->relname),
				errdetail("The rows of the inheriting table would be missed."),
				errhint("Use declarative partitioning, or call bloom_untrack() first."));
	relation_close(parent, NoLock);
}

static void
follow_alteration(const AlterTableCmd *command, Oid row_function)
{
	bool is_attach = command->subtype == AT_AttachPartition;

	if (command->subtype == AT_AddInherit)
		refuse_child_of(castNode(RangeVar, command->def), row_function);
	if (!is_attach && command->subtype != AT_DetachPartition &&
		command->subtype != AT_DetachPartitionFinalize)
		return;

	Relation partition =
		relation_openrv(castNode(PartitionCmd, command->def)->name, AccessShareLock);
	ObjectAddresses *doomed = is_attach
								  ? new_object_addresses()
								  : release_copied_triggers(partition, row_function);

	if (is_attach)
		load_attached(partition, row_function);
	relation_close(partition, NoLock);
	performMultipleDeletions(doomed, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
}

/* Runs after a command has passed its own checks of rights, and taken its locks. */
PG_FUNCTION_INFO_V1(bloomx_track_ddl);
Datum
bloomx_track_ddl(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function is only for the event trigger of bloomx"));

	Node *statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	Oid row_function = bloomx_trigger_function(fcinfo, BLOOMX_ROW_FUNCTION);
	ListCell *cell;

	/* DETACH CONCURRENTLY ends in a transaction of its own, with no snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	if (IsA(statement, AlterTableStmt) &&
		OidIsValid(
			RangeVarGetRelid(((AlterTableStmt *) statement)->relation, NoLock, true)))
	{
		foreach (cell, ((AlterTableStmt *) statement)->cmds)
			follow_alteration(lfirst(cell), row_function);
	}
	else if ((IsA(statement, CreateStmt) || IsA(statement, CreateForeignTableStmt)) &&
			 ((CreateStmt *) statement)->partbound == NULL)
	{
		foreach (cell, ((CreateStmt *) statement)->inhRelations)
			refuse_child_of(lfirst(cell), row_function);
	}
	PopActiveSnapshot();
	PG_RETURN_VOID();
}
