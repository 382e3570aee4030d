/*
 * find.c
 *	  bloom_find: the rows with a key, from just the partitions that have it.
 */
#include "postgres.h"

#include "access/attmap.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "calls/call_site.h"
#include "calls/lookup.h"
#include "compat.h"
#include "keys/fields.h"
#include "table/rights.h"
#include "track/feed.h"
#include "track/key.h"
#include "track/state.h"
#include "track/tracker.h"
#include "value/errors.h"

typedef struct Search
{
	Relation source;
	Oid filter;
	ParamListInfo fields; /* of the key */
	DestReceiver *result;
} Search;

/* The plan for one partition, under one filter's key. */
typedef struct SavedPlan
{
	Oid key[2];      /* the filter and the partition */
	SPIPlanPtr plan; /* or NULL */
} SavedPlan;

/* The plans' texts have names in them, so all go when the catalog has changed. */
static HTAB *saved_plans;
static uint64 saved_generation;
static bool is_running_plan;

/*
 * The query for one table.  Its columns are the source's, with nulls for the dropped
 * ones.
 */
static char *
query_text(const Search *search, Oid table)
{
	Oid source = RelationGetRelid(search->source);
	const BloomxTracker *tracker = bloomx_tracker_for(source, search->filter);
	TupleDesc columns = RelationGetDescr(search->source);
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	for (int i = 0; i < columns->natts; i++)
		appendStringInfo(&text, "%s %s", i == 0 ? "SELECT" : ",",
						 TupleDescAttr(columns, i)->attisdropped
							 ? "NULL"
							 : quote_identifier(
								   NameStr(TupleDescAttr(columns, i)->attname)));
	appendStringInfo(&text, " FROM ONLY %s", bloomx_qualified_name(table));
	foreach (cell, bloomx_fields_of(tracker->key))
	{
		int number = foreach_current_index(cell);
		Oid type = getBaseType(exprType(lfirst(cell)));

		appendStringInfo(&text, " %s (%s)::%s OPERATOR(pg_catalog.=) $%d%s",
						 number == 0 ? "WHERE" : "AND",
						 bloomx_describe_field(source, lfirst(cell)),
						 format_type_extended(type, -1,
											  FORMAT_TYPE_TYPEMOD_GIVEN |
												  FORMAT_TYPE_FORCE_QUALIFY),
						 number + 1, type == BPCHAROID ? "::pg_catalog.bpchar" : "");
	}
	return text.data;
}

static Oid *
types_of(ParamListInfo fields)
{
	Oid *types = palloc(fields->numParams * sizeof(Oid));

	for (int i = 0; i < fields->numParams; i++)
		types[i] = fields->params[i].ptype;
	return types;
}

static void
forget_plans(void)
{
	HASH_SEQ_STATUS scan;

	if (saved_plans)
	{
		hash_seq_init(&scan, saved_plans);
		for (SavedPlan *saved; (saved = hash_seq_search(&scan)) != NULL;)
			if (saved->plan)
				SPI_freeplan(saved->plan);
		hash_destroy(saved_plans);
	}
	saved_plans = NULL;
	saved_plans = hash_create("bloomx plans", 64,
							  &(HASHCTL){.keysize = 2 * sizeof(Oid),
										 .entrysize = sizeof(SavedPlan)},
							  HASH_ELEM | HASH_BLOBS);
	saved_generation = bloomx_feed_generation;
}

static void
run_saved_plan(const Search *search, Oid table)
{
	bool found;

	if (saved_plans == NULL || saved_generation != bloomx_feed_generation)
		forget_plans();

	SavedPlan *saved =
		hash_search(saved_plans, (Oid[]){search->filter, table}, HASH_ENTER, &found);

	if (!found)
		saved->plan = NULL;
	SPI_connect();
	if (saved->plan == NULL)
	{
		SPIPlanPtr plan =
			SPI_prepare_cursor(query_text(search, table), search->fields->numParams,
							   types_of(search->fields), CURSOR_OPT_GENERIC_PLAN);

		SPI_keepplan(plan);
		saved->plan = plan;
	}
	if (SPI_execute_plan_extended(saved->plan,
								  &(SPIExecuteOptions){.params = search->fields,
													   .read_only = true,
													   .dest = search->result}) < 0)
		elog(ERROR, "could not search \"%s\"", get_rel_name(table));
	SPI_finish();
}

/*
 * A partition's own rights and policies do not apply to a query on its parent.  So, as
 * for a foreign key, its owner does the reading.
 */
static void
read_as_owner(const Search *search, Relation table)
{
	BloomxCaller caller = bloomx_become_owner(table);

	SetUserIdAndSecContext(table->rd_rel->relowner, caller.security_context |
														SECURITY_RESTRICTED_OPERATION |
														SECURITY_NOFORCE_RLS);
	is_running_plan = true;
	PG_TRY();
	{
		run_saved_plan(search, RelationGetRelid(table));
	}
	PG_FINALLY();
	{
		is_running_plan = false;
	}
	PG_END_TRY();
	bloomx_become_caller(caller);
}

/*
 * The query is written for the source, whose policies it thus gets.  It is then turned to
 * the partition, as the planner would do for each of them.
 */
static void
read_under_policies(const Search *search, Relation table)
{
	char *text = query_text(search, RelationGetRelid(search->source));
	Query *query =
		linitial(pg_analyze_and_rewrite_fixedparams(linitial(pg_parse_query(text)), text,
													types_of(search->fields),
													search->fields->numParams, NULL));

	query = (Query *) map_variable_attnos((Node *) query, 1, 0,
										  bloomx_map_columns(RelationGetDescr(table),
															 RelationGetDescr(
																 search->source)),
										  table->rd_rel->reltype, &(bool){false});

	RangeTblEntry *entry = rt_fetch(1, query->rtable);

	bloomx_redirect_checked_table(query, entry, RelationGetRelid(table));
	entry->relkind = table->rd_rel->relkind;

	QueryDesc *run = CreateQueryDesc(bloomx_plan_query(query, text, search->fields), text,
									 GetActiveSnapshot(), InvalidSnapshot, search->result,
									 search->fields, NULL, 0);

	ExecutorStart(run, 0);
	bloomx_run_to_end(run);
	ExecutorFinish(run);
	ExecutorEnd(run);
	FreeQueryDesc(run);
}

/*
 * Locks the table whose row type is the first argument's, and checks the right to read
 * it.
 */
static Relation
open_source(FunctionCallInfo fcinfo)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, 0);
	Oid source = get_typ_typrelid(type);

	bloomx_require_argument(fcinfo, 1, "filter");
	if (OidIsValid(source))
		LockRelationOid(source, AccessShareLock);
	if (!OidIsValid(source) || bloomx_tracked_source(PG_GETARG_OID(1)) != source)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("\"%s\" does not track a table with rows of type %s",
					   DatumGetCString(
						   DirectFunctionCall1(regclassout, PG_GETARG_DATUM(1))),
					   format_type_be(type)),
				errhint("Write the call as bloom_find(NULL::source, filter, key)."));
	if (pg_class_aclcheck(source, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(source, GetUserId(), ACL_SELECT, ACLMASK_ALL) !=
			ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(source));
	return table_open(source, NoLock);
}

/* The key as one parameter, or as one for each of its fields. */
static ParamListInfo
fields_of_key(FunctionCallInfo fcinfo)
{
	List *types = bloomx_tracked_field_types(PG_GETARG_OID(1));
	const Datum *values = types != NIL ? bloomx_read_fields(PG_GETARG_DATUM(2), types)
									   : &PG_GETARG_DATUM(2);
	ParamListInfo fields = makeParamList(Max(list_length(types), 1));

	for (int i = 0; i < fields->numParams; i++)
		fields->params[i] =
			(ParamExternData){.value = values[i],
							  .pflags = PARAM_FLAG_CONST,
							  .ptype = types != NIL
										   ? bloomx_type_to_read(list_nth(types, i))
										   : bloomx_call_site(fcinfo)->kind->sql_type};
	return fields;
}

/* Like an index, the filter needs no rights of its own here. */
PG_FUNCTION_INFO_V1(bloomx_sql_find);
Datum
bloomx_sql_find(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Search search = {.source = open_source(fcinfo),
					 .filter = PG_GETARG_OID(1),
					 .result = CreateDestReceiver(DestTuplestore)};
	bool has_policies = check_enable_rls(RelationGetRelid(search.source), InvalidOid,
										 false) == RLS_ENABLED;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	SetTuplestoreDestReceiverParams(search.result, result->setResult,
									CurrentMemoryContext, false, NULL, NULL);
	foreach (cell, bloomx_tables_with_key(fcinfo, BLOOMX_FOR_FINDS))
	{
		Relation table = try_table_open(lfirst_oid(cell), AccessShareLock);

		if (table == NULL)
			continue;
		if (search.fields == NULL)
			search.fields = fields_of_key(fcinfo);

		/* A key's function can call this too, while a saved plan is in use. */
		if (has_policies || is_running_plan)
			read_under_policies(&search, table);
		else
			read_as_owner(&search, table);
		table_close(table, NoLock);
	}
	table_close(search.source, NoLock);
	return (Datum) 0;
}
