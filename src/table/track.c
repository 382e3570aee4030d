/*
 * track.c
 *	  bloom_track, bloom_rebuild and bloom_untrack.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_trigger.h"
#include "commands/defrem.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "table/create.h"
#include "table/rows.h"
#include "table/tracking.h"
#include "value/errors.h"

static void
fill_from_source(Relation source, const Trigger *tracker)
{
	BloomxLoad load;

	bloomx_load_begin(&load, get_rel_name(tracker->tgconstrrelid));
	bloomx_scan_source(&load, source, bloomx_tracked_columns(source, tracker));
	bloomx_collector_settle(&load.routes);

	BloomxLayout layout =
		bloomx_tracked_layout(source, tracker, bloomx_collector_distinct(&load.routes));

	bloomx_reset_table(tracker->tgconstrrelid, &layout, false);
	bloomx_load_finish(&load, tracker->tgconstrrelid, layout.key_type);
}

static List *
parse_columns(text *list)
{
	List *names;

	if (!SplitIdentifierString(text_to_cstring(list), ',', &names) || names == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid list of key columns: \"%s\"", text_to_cstring(list)),
				errhint(
					"Give column names with commas between them, such as 'tenant, id'."));
	return names;
}

static void
check_trackable(Relation source)
{
	char kind = source->rd_rel->relkind;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot track \"%s\"", RelationGetRelationName(source)),
				errdetail_relkind_not_supported(kind),
				errhint("Fill a filter table from it with bloom_load()."));
	bloomx_check_no_heirs(RelationGetRelid(source));
}

static char *
choose_filter_name(Relation source, List *columns)
{
	char *joined = linitial(columns);

	for (int i = 1; i < list_length(columns); i++)
		joined = psprintf("%s_%s", joined, (char *) list_nth(columns, i));

	char *name = makeObjectName(RelationGetRelationName(source), joined, "bloom");

	if (OidIsValid(get_relname_relid(name, RelationGetNamespace(source))))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("relation \"%s\" already exists", name),
				errhint(
					"If it tracks these columns, bloom_rebuild() refills it. Otherwise drop or rename it."));
	return name;
}

/*
 * Creates a trigger that also fires for logical replication.  Its name has the
 * filter's OID, since a filter's name can be changed and used again.
 */
static ObjectAddress
create_trigger(Oid source, Oid filter, const char *role, const char *kind,
			   const char *definition)
{
	char *name = psprintf("bloomx_%u_%s", filter, role);
	ObjectAddress address;

	bloomx_run_ddl(psprintf("CREATE %s %s %s", kind, name, definition));
	bloomx_run_ddl(psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s",
							bloomx_qualified_name(source), name));
	ObjectAddressSet(address, TriggerRelationId, get_trigger_oid(source, name, false));
	return address;
}

static char *
key_has_changed(List *columns)
{
	StringInfoData condition;
	ListCell *cell;

	initStringInfo(&condition);
	foreach (cell, columns)
		appendStringInfo(&condition, "%sOLD.%s IS DISTINCT FROM NEW.%s",
						 condition.len > 0 ? " OR " : "", quote_identifier(lfirst(cell)),
						 quote_identifier(lfirst(cell)));
	return condition.data;
}

static void
create_triggers(Oid extension_schema, Oid source, Oid filter, List *columns, double p)
{
	const char *schema = quote_identifier(get_namespace_name(extension_schema));
	char *on = psprintf("ON %s", bloomx_qualified_name(source));
	char *each_row =
		psprintf("%s FROM %s FOR EACH ROW", on, bloomx_qualified_name(filter));
	char *each_statement =
		psprintf("%s EXECUTE FUNCTION %s." BLOOMX_STATEMENT_FUNCTION "()", on, schema);
	ObjectAddress tracker =
		create_trigger(source, filter, "insert", "CONSTRAINT TRIGGER",
					   psprintf("AFTER INSERT OR UPDATE OF %s %s EXECUTE FUNCTION %s." BLOOMX_ROW_FUNCTION
								"('%s')",
								bloomx_quote_columns(columns), each_row, schema,
								bloomx_format_p(p)));

	create_trigger(source, filter, "update", "CONSTRAINT TRIGGER",
				   psprintf("AFTER UPDATE %s WHEN (%s) EXECUTE FUNCTION %s." BLOOMX_ROW_FUNCTION
							"()",
							each_row, key_has_changed(columns), schema));

	/*
	 * A restore loses these dependencies.  The statement triggers can then
	 * outlive the tracker, but do nothing without one.
	 */
	ObjectAddress begin = create_trigger(source, filter, "begin", "TRIGGER",
										 psprintf("BEFORE INSERT %s", each_statement));
	ObjectAddress end =
		create_trigger(source, filter, "end", "TRIGGER",
					   psprintf("AFTER INSERT OR TRUNCATE %s", each_statement));

	recordDependencyOn(&begin, &tracker, DEPENDENCY_AUTO);
	recordDependencyOn(&end, &tracker, DEPENDENCY_AUTO);
}

PG_FUNCTION_INFO_V1(bloomx_sql_track);
Datum
bloomx_sql_track(PG_FUNCTION_ARGS)
{
	bloomx_require_argument(fcinfo, 0, "source");
	bloomx_require_argument(fcinfo, 1, "key_columns");
	bloomx_require_argument(fcinfo, 2, "p");

	Oid extension_schema = get_func_namespace(fcinfo->flinfo->fn_oid);
	Oid relid = PG_GETARG_OID(0);
	List *columns = parse_columns(PG_GETARG_TEXT_PP(1));
	double p = PG_GETARG_FLOAT8(2);

	bloomx_check_p(p);
	bloomx_check_owner(relid);
	PreventCommandIfReadOnly("bloom_track()");

	/* CREATE TRIGGER's lock.  It waits for writers, and keeps them out until we commit. */
	Relation source = relation_open(relid, ShareRowExclusiveLock);

	check_trackable(source);
	bloomx_key_columns(source, columns);

	/* An unlogged source is empty after a crash, and so must its filter be. */
	Oid filter =
		bloomx_create_relation(extension_schema, RelationGetNamespace(source),
							   choose_filter_name(source, columns),
							   source->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED);
	Oid owner = source->rd_rel->relowner;

	/* Adding a partition copies the row triggers, which takes this right. */
	if (source->rd_rel->relkind == RELKIND_PARTITIONED_TABLE && owner != GetUserId())
		bloomx_run_ddl(psprintf("GRANT TRIGGER ON %s TO %s",
								bloomx_qualified_name(filter),
								quote_identifier(GetUserNameFromId(owner, false))));

	/* ALTER TABLE refuses a table that is open. */
	relation_close(source, NoLock);
	create_triggers(extension_schema, relid, filter, columns, p);
	source = table_open(relid, NoLock);
	fill_from_source(source,
					 bloomx_tracker_for(source, filter,
										bloomx_trigger_function(fcinfo,
																BLOOMX_ROW_FUNCTION)));
	table_close(source, NoLock);
	PG_RETURN_OID(filter);
}

/* Opens the source of the function's filter argument.  The user must own both. */
static Relation
open_source(FunctionCallInfo fcinfo, LOCKMODE lock, const Trigger **tracker)
{
	Oid row_function = bloomx_trigger_function(fcinfo, BLOOMX_ROW_FUNCTION);
	Oid filter = PG_GETARG_OID(0);

	bloomx_require_argument(fcinfo, 0, "filter");
	bloomx_check_owner(filter);

	List *sources = bloomx_sources(filter, row_function);

	if (sources != NIL)
	{
		bloomx_check_owner(linitial_oid(sources));

		Relation source = table_open(linitial_oid(sources), lock);

		*tracker = bloomx_tracker_for(source, filter, row_function);
		if (*tracker)
			return source;
	}
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("\"%s\" does not track a table", get_rel_name(filter)),
			errhint(
				"Name a filter table made by bloom_track(); the view bloom_tables lists them."));
}

/*
 * Locking the filter is enough.  A writer of the source has either logged its
 * keys, and is waited for, or will log them after we commit.
 */
PG_FUNCTION_INFO_V1(bloomx_sql_rebuild);
Datum
bloomx_sql_rebuild(PG_FUNCTION_ARGS)
{
	const Trigger *tracker;

	PreventCommandIfReadOnly("bloom_rebuild()");

	Relation source = open_source(fcinfo, AccessShareLock, &tracker);

	LockRelationOid(tracker->tgconstrrelid, ExclusiveLock);
	fill_from_source(source, tracker);
	table_close(source, NoLock);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bloomx_sql_untrack);
Datum
bloomx_sql_untrack(PG_FUNCTION_ARGS)
{
	const Trigger *tracker;

	PreventCommandIfReadOnly("bloom_untrack()");

	Relation source = open_source(fcinfo, AccessExclusiveLock, &tracker);
	Oid row_function = tracker->tgfoid;
	Oid statement_function = bloomx_trigger_function(fcinfo, BLOOMX_STATEMENT_FUNCTION);
	bool is_last = list_length(bloomx_trackers_on(source, row_function)) == 1;
	TriggerDesc *triggers = CopyTriggerDesc(source->trigdesc);
	ObjectAddresses *doomed = new_object_addresses();

	for (int i = 0; i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];

		if (trigger->tgfoid == row_function
				? trigger->tgconstrrelid == tracker->tgconstrrelid
				: is_last && trigger->tgfoid == statement_function)
			add_exact_object_address(&(ObjectAddress){TriggerRelationId, trigger->tgoid,
													  0},
									 doomed);
	}
	table_close(source, NoLock);
	performMultipleDeletions(doomed, DROP_RESTRICT, 0);
	PG_RETURN_VOID();
}
