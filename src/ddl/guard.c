/*
 * guard.c
 *	  Keeping SQL from changing what bloomx relies on.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"

#include "calls/calls.h"
#include "ddl/ddl.h"

/* Checks that the function is called by a trigger of that level and timing. */
TriggerData *
bloomx_trigger_data(FunctionCallInfo fcinfo, int level, int timing)
{
	TriggerData *data = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		(data->tg_trigger->tgtype &
		 (TRIGGER_TYPE_LEVEL_MASK | TRIGGER_TYPE_TIMING_MASK)) != (level | timing))
		bloomx_report_trigger_misuse();
	return data;
}

/* The rows of two filters would have two seeds, and would make sense to neither. */
static void
check_no_metadata(Oid filter)
{
	BloomxTable table;

	bloomx_table_open(&table, filter, AccessShareLock, NULL);
	if (bloomx_has_metadata(&table, false))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" cannot take the rows of another filter",
					   get_rel_name(filter)),
				errhint("TRUNCATE it first."));
	bloomx_table_close(&table);
}

/*
 * A filter that stands alone takes the rows of a dump or of a subscription.  A tracked
 * one gets its keys from its own source, and ignores them.
 */
PG_FUNCTION_INFO_V1(bloomx_track_guard);
Datum
bloomx_track_guard(PG_FUNCTION_ARGS)
{
	TriggerData *data =
		bloomx_trigger_data(fcinfo, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE);
	Oid filter = RelationGetRelid(data->tg_relation);
	bool is_insert = TRIGGER_FIRED_BY_INSERT(data->tg_event);
	bool is_tracked = bloomx_describe(filter)->mode != BLOOMX_STANDS_ALONE;
	BloomxRow row = {0};

	if (!is_insert && SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot change the rows of filter table \"%s\"",
					   get_rel_name(filter)),
				errdetail("Each of them holds many keys."),
				errhint(
					"A tracked filter follows its source, so change that. For another, use bloom_forget() or TRUNCATE."));
	if (is_insert && bloomx_is_filter_table(filter))
		bloomx_read_columns(data->tg_trigslot, &row);

	/* The metadata row stands for them all, so that this is said once. */
	if (bloomx_is_metadata(&row) && is_tracked && !IsLogicalWorker())
		ereport(NOTICE,
				errmsg("leaving the rows of tracked filter table \"%s\" as they are",
					   get_rel_name(filter)),
				errdetail("It takes the keys of the rows that enter its source."));
	if (is_tracked)
		return PointerGetDatum(NULL);
	if (bloomx_is_metadata(&row))
		check_no_metadata(filter);

	/*
	 * The row is written after we return, so no command is known to be the first to see
	 * it.
	 */
	bloomx_count_own_write(InvalidCommandId);
	bloomx_count_change(filter, BLOOMX_BULK_CHANGE);
	return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(data->tg_event) ? data->tg_newtuple
																   : data->tg_trigtuple);
}

/* Refuses a command that has just made a guarded table useless as a filter table. */
void
bloomx_check_still_filter(Oid table)
{
	BloomxTable opened;

	if (!OidIsValid(table) || bloomx_guard_of(table) == NULL)
		return;
	if (!bloomx_is_filter_table(table))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot change the columns of filter table \"%s\"",
					   get_rel_name(table)),
				errhint("Leave out the tables that the view bloom_tables lists."));

	/* This checks the indexes. */
	bloomx_table_open(&opened, table, RowExclusiveLock, NULL);
	bloomx_table_close(&opened);
}

/* A concurrent build must be refused before it starts.  pg_repack copies the primary key. */
static void
check_new_index(const IndexStmt *statement)
{
	Oid table = RangeVarGetRelid(statement->relation, NoLock, true);
	bool is_copy = statement->unique &&
				   list_length(statement->indexParams) == KEY_COLUMNS &&
				   !statement->whereClause && !statement->indexIncludingParams;

	if (!OidIsValid(table) || bloomx_guard_of(table) == NULL)
		return;
	foreach_node (IndexElem, element, statement->indexParams)
		is_copy &= element->name &&
				   get_attnum(table, element->name) == foreach_current_index(element) + 1;
	if (!is_copy)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot create an index on filter table \"%s\"",
					   get_rel_name(table)),
				errdetail("Only its primary key is kept up to date."));
}

static void
check_constraint_stays(const RangeVar *name, const char *constraint)
{
	Oid table = RangeVarGetRelid(name, NoLock, true);

	if (OidIsValid(table) && bloomx_is_mode_constraint(table, constraint) &&
		bloomx_guard_of(table))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot drop or rename constraint \"%s\" of filter table \"%s\"",
					   constraint, name->relname),
				errdetail("It records that the filter tracks a table."),
				errhint("Call bloom_untrack(), or bloom_rebuild() with keep_deleted."));
}

/* Refuses, before it starts, a command that would harm a filter table. */
void
bloomx_check_command(const Node *statement)
{
	if (IsA(statement, IndexStmt))
		check_new_index((const IndexStmt *) statement);
	else if (IsA(statement, RenameStmt) &&
			 ((const RenameStmt *) statement)->renameType == OBJECT_TABCONSTRAINT)
		check_constraint_stays(((const RenameStmt *) statement)->relation,
							   ((const RenameStmt *) statement)->subname);
	else if (IsA(statement, AlterTableStmt))
		foreach_node (AlterTableCmd, command, ((const AlterTableStmt *) statement)->cmds)
			if (command->subtype == AT_DropConstraint)
				check_constraint_stays(((const AlterTableStmt *) statement)->relation,
									   command->name);
}

/*
 * The server checks a writer's right to the functions in a trigger's condition, and an
 * owner's right to a new trigger's function.  A REVOKE for a whole schema would thus stop
 * all inserts into tracked tables.  This tells of the ones that we have just closed.
 */
void
bloomx_warn_of_revocation(Oid extension_schema)
{
	static const struct
	{
		const char *name;
		const char *symbol;
		int count;
		Oid types[4];
	} functions[] = {
		{"bloom_track_key", "bloomx_track_key", 3, {REGCLASSOID, OIDOID, ANYOID}},
		{"bloom_track_key", "bloomx_track_key", 4, {REGCLASSOID, OIDOID, ANYOID, ANYOID}},
		{"bloom_key", "bloomx_sql_key", 1, {ANYOID}},
		{"bloom_limit_guard", "bloomx_limit_guard", 2, {INT8OID, BOOLOID}},
		{"bloom_track_row", "bloomx_track_row", 0, {0}},
		{"bloom_track_statement", "bloomx_track_statement", 0, {0}},
		{"bloom_track_guard", "bloomx_track_guard", 0, {0}},
	};
	char *closed = NULL;

	for (size_t i = 0; i < lengthof(functions); i++)
	{
		Oid function =
			bloomx_find_function(extension_schema, functions[i].name, functions[i].symbol,
								 functions[i].types, functions[i].count);

		if (bloomx_is_changed_by_us(PROCOID, function) &&
			bloomx_function_aclcheck(function, ACL_ID_PUBLIC) != ACLCHECK_OK)
			closed = psprintf("%s%s%s", closed ? closed : "", closed ? ", " : "",
							  format_procedure_qualified(function));
	}
	if (closed)
		ereport(WARNING,
				errmsg(
					"roles without the right to run the functions of bloomx's triggers cannot write or extend tracked tables"),
				errdetail(
					"Those functions do nothing outside the triggers, or only work on their arguments."),
				errhint("To allow that again, run: GRANT EXECUTE ON FUNCTION %s TO PUBLIC;",
						closed));
}
