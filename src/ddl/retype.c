/*
 * retype.c
 *	  Keeping a filter through a change to the type of a key column.
 *
 * The server refuses to change a column that a trigger's condition uses.  So the triggers
 * are dropped when the command starts, and made anew when it ends, as the server itself
 * does with an index.  The table is locked against all use in between.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "ddl/ddl.h"
#include "xact/handle.h"

/* A tracker whose triggers are gone for the time of one command. */
typedef struct Suspended
{
	const AlterTableStmt *statement;
	SubTransactionId subtransaction;
	BloomxTracker tracker; /* without its triggers */
	char *fields;          /* as bloom_track() takes them, with every name qualified */
	bool may_keep_stamps;  /* it was current, and no USING gives the rows other values */
} Suspended;

static List *suspended;

/* The commands that change the type of a column of the key. */
static List *
commands_on(const AlterTableStmt *statement, const BloomxTracker *tracker)
{
	List *commands = NIL;

	foreach_node (AlterTableCmd, command, statement->cmds)
		foreach_node (Var, column, pull_var_clause(tracker->key, 0))
		{
			if (command->subtype == AT_AlterColumnType &&
				get_attnum(tracker->table, command->name) == column->varattno)
				commands = lappend(commands, command);
		}
	return commands;
}

static void
suspend(const AlterTableStmt *statement, const BloomxTracker *tracker, List *commands)
{
	bool may_keep_stamps = bloomx_why_stale(bloomx_describe(tracker->filter)) == NULL;
	Relation source = relation_open(tracker->table, NoLock);
	BloomxCaller caller = bloomx_become_owner(source);
	char *fields = bloomx_describe_key(tracker->table, tracker->key);

	bloomx_become_caller(caller);
	relation_close(source, NoLock);
	bloomx_check_no_pending_detach(tracker->table);
	if (list_length(bloomx_complete_trackers(tracker->table, tracker->filter)) <
		list_length(bloomx_tables_of(tracker->table)))
		ereport(NOTICE,
				errmsg("enabling the triggers of filter table \"%s\" on \"%s\"",
					   get_rel_name(tracker->filter), get_rel_name(tracker->table)),
				errdetail("They are made anew for the key's new type."));
	foreach_node (AlterTableCmd, command, commands)
		may_keep_stamps &= castNode(ColumnDef, command->def)->raw_default == NULL;

	MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);
	Suspended *entry = palloc(sizeof(Suspended));

	*entry = (Suspended){statement, GetCurrentSubTransactionId(), *tracker,
						 pstrdup(fields), may_keep_stamps};
	entry->tracker.key = copyObjectImpl(tracker->key);
	memset(entry->tracker.triggers, 0, sizeof(entry->tracker.triggers));
	suspended = lappend(suspended, entry);
	MemoryContextSwitchTo(outer);
	bloomx_uninstall(tracker);
}

static bool
changes_type(const AlterTableStmt *statement)
{
	foreach_node (AlterTableCmd, command, statement->cmds)
		if (command->subtype == AT_AlterColumnType)
			return true;
	return false;
}

/* It checks the rights and takes the locks that the command is about to. */
void
bloomx_before_retyping(const AlterTableStmt *statement)
{
	if (!changes_type(statement))
		return;

	Oid altered = AlterTableLookupRelation(unconstify(AlterTableStmt *, statement),
										   AccessExclusiveLock);

	if (!OidIsValid(altered))
		return;
	foreach_oid (table, find_all_inheritors(altered, AccessExclusiveLock, NULL))
		foreach_ptr (const BloomxTracker, tracker, bloomx_trackers_on(table))
		{
			List *commands = commands_on(statement, tracker);

			if (commands != NIL && !tracker->is_inherited &&
				bloomx_is_owners_tracker(tracker))
				suspend(statement, tracker, commands);
		}
}

static bool
is_string(const Var *column)
{
	return column->vartype == TEXTOID || column->vartype == VARCHAROID;
}

/* Are both keys on the same columns, whose values are sure to be as they were? */
static bool
has_same_values(Node *old_key, Node *new_key)
{
	List *old_columns = pull_var_clause(old_key, 0),
		 *new_columns = pull_var_clause(new_key, 0);
	bool is_same = list_length(old_columns) == list_length(new_columns);

	for (int i = 0; is_same && i < list_length(old_columns); i++)
	{
		const Var *old = list_nth(old_columns, i), *new = list_nth(new_columns, i);

		is_same =
			old->varattno == new->varattno && old->varcollid == new->varcollid &&
			(is_string(old) && is_string(new)
				 ? new->vartypmod < 0 ||
					   (old->vartypmod >= 0 && new->vartypmod >= old->vartypmod)
				 : old->vartype == new->vartype && old->vartypmod == new->vartypmod);
	}
	return is_same;
}

static void
resume(const Suspended *entry)
{
	const BloomxTracker *old = &entry->tracker;
	BloomxTracker definition = *old;
	Relation source = relation_open(old->table, NoLock);
	BloomxCaller caller = bloomx_become_owner(source);
	List *fields = bloomx_parse_fields(source, entry->fields);

	bloomx_become_caller(caller);
	relation_close(source, NoLock);
	definition.key = bloomx_key_of_fields(fields, bloomx_extension_schema(old->filter));
	if (bloomx_kind_of(definition.key)->key_type != bloomx_kind_of(old->key)->key_type)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("filter table \"%s\" holds %s keys, and the new type would give %s",
					   get_rel_name(old->filter),
					   bloomx_key_type_name(bloomx_kind_of(old->key)->key_type),
					   bloomx_key_type_name(bloomx_kind_of(definition.key)->key_type)),
				errhint(
					"In one transaction, drop the filter table, change the type, and call bloom_track() again."));

	const BloomxTracker *new = bloomx_install(&definition);
	bool keys_are_same = entry->may_keep_stamps && has_same_values(old->key, new->key) &&
						 new->key_version == old->key_version;

	if (keys_are_same)
		bloomx_stamp_all(new, BLOOMX_CURRENT);
	else
		bloomx_read_source(new, BLOOMX_REPAIR);
}

/* Reads the table unless its keys are sure to be the same. */
void
bloomx_after_retyping(const AlterTableStmt *statement)
{
	while (suspended != NIL && ((Suspended *) llast(suspended))->statement == statement)
	{
		const Suspended *entry = llast(suspended);

		suspended = list_delete_last(suspended);
		resume(entry);
	}
}

/* Call before a commit, which would lose the triggers if only the first event had fired. */
void
bloomx_check_nothing_suspended(void)
{
	if (suspended != NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a tracked table has lost its triggers in a change of type"),
				errhint("Enable the event trigger bloom_track_ddl."));
}

void
bloomx_retype_roll_back(SubTransactionId aborted)
{
	while (suspended != NIL &&
		   ((Suspended *) llast(suspended))->subtransaction >= aborted)
		suspended = list_delete_last(suspended);
}
