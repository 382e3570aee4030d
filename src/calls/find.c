/*
 * find.c
 *	  bloom_partitions and bloom_find: the tables that have a key, and its rows in those.
 */
#include "postgres.h"

#include "access/attmap.h"
#include "access/table.h"
#include "executor/executor.h"
#include "executor/tstoreReceiver.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_oper.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "calls/calls.h"

#define QUERY_TEXT "bloom_find"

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
	Oid key[2];        /* the filter and the partition */
	PlannedStmt *plan; /* or NULL */
} SavedPlan;

/* All the plans go when any relation or function has changed. */
static MemoryContext plan_memory;
static HTAB *saved_plans;
static uint64 saved_generation;
static bool is_using_saved_plan;

/*
 * For a call whose last two arguments are a filter and a key, the tables in which the
 * filter's snapshot view sees that key, in the order of their OIDs.  It locks none of
 * them.
 */
static List *
tables_with_key(FunctionCallInfo fcinfo, BloomxView *view)
{
	int key_argno = PG_NARGS() - 1;
	BloomxCallSite *site = bloomx_call_site(fcinfo);
	BloomxHandle *handle = bloomx_handle(PG_GETARG_OID(key_argno - 1));

	if (handle->description.mode != BLOOMX_COUNTS_ROWS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" does not know where its keys are",
					   get_rel_name(handle->relid)),
				errhint(
					"Use a filter from bloom_unique(), or from bloom_track() without keep_deleted."));
	bloomx_check_key_type(view->contents.head.layout.key_type, site->kind->key_type);
	if (PG_ARGISNULL(key_argno))
		return NIL;
	return bloomx_tables_with_hash(handle, view,
								   bloomx_hash_key_for(site, handle->relid,
													   bloomx_seed_of(handle, view),
													   PG_GETARG_DATUM(key_argno)));
}

PG_FUNCTION_INFO_V1(bloomx_sql_partitions);
Datum
bloomx_sql_partitions(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	bloomx_require_argument(fcinfo, 0, "filter");
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach_oid (table,
				 tables_with_key(fcinfo,
								 bloomx_begin_probes(bloomx_handle(PG_GETARG_OID(0)),
													 ACL_SELECT)))
		tuplestore_putvalues(result->setResult, result->setDesc,
							 &(Datum){ObjectIdGetDatum(table)}, &(bool){false});
	return (Datum) 0;
}

/* "field = $number", by the base type's own equality. */
static Node *
field_equals(ParseState *parser, Node *field, int number, Oid parameter_type)
{
	Oid type = getBaseType(exprType(field));
	Param *parameter = makeNode(Param);

	parameter->paramkind = PARAM_EXTERN;
	parameter->paramid = number;
	parameter->paramtype = parameter_type;
	parameter->paramtypmod = -1;
	parameter->paramcollid = get_typcollation(parameter_type);
	parameter->location = -1;
	return (
		Node *) make_op(parser, SystemFuncName("="),
						coerce_to_specific_type(parser, field, type, QUERY_TEXT),
						coerce_to_specific_type(parser, (Node *) parameter,
												type == BPCHAROID ? type : parameter_type,
												QUERY_TEXT),
						NULL, -1);
}

/*
 * The query on the source alone, with nulls for its dropped columns.  It is built without
 * a name, since renaming a schema takes no lock that would keep one valid.
 */
static Query *
source_query(const Search *search)
{
	const BloomxTracker *tracker =
		bloomx_tracker_for(RelationGetRelid(search->source), search->filter);
	TupleDesc columns = RelationGetDescr(search->source);
	ParseState *parser = make_parsestate(NULL);
	Query *query = makeNode(Query);
	List *conditions = NIL;

	addNSItemToQuery(parser,
					 addRangeTableEntryForRelation(parser, search->source,
												   AccessShareLock, NULL, false, true),
					 true, false, false);
	for (int i = 0; i < columns->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(columns, i);
		Expr *value = column->attisdropped
						  ? (Expr *) makeNullConst(INT4OID, -1, InvalidOid)
						  : (Expr *) makeVar(1, column->attnum, column->atttypid,
											 column->atttypmod, column->attcollation, 0);

		query->targetList = lappend(query->targetList,
									makeTargetEntry(value, column->attnum, NULL, false));
	}
	foreach_ptr (Node, field, bloomx_fields_of(tracker->key))
	{
		int place = foreach_current_index(field);

		conditions =
			lappend(conditions, field_equals(parser, field, place + 1,
											 search->fields->params[place].ptype));
	}
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = parser->p_rtable;
	bloomx_take_permissions(query, parser);
	query->jointree =
		makeFromExpr(parser->p_joinlist, (Node *) make_ands_explicit(conditions));
	assign_query_collations(parser, query);
	return query;
}

/*
 * The query gets the source's policies, if any apply.  It is then turned to the
 * partition, as the planner would do for each of them.  So the partition's own rights and
 * policies do not matter.
 */
static PlannedStmt *
plan_search(const Search *search, Relation table)
{
	AttrMap *columns =
		bloomx_map_columns(RelationGetDescr(table), RelationGetDescr(search->source));
	Query *query =
		(Query *) map_variable_attnos(linitial(QueryRewrite(source_query(search))), 1, 0,
									  columns, table->rd_rel->reltype, &(bool){false});
	RangeTblEntry *entry = rt_fetch(1, query->rtable);

	bloomx_redirect_checked_table(query, entry, RelationGetRelid(table));
	entry->relkind = table->rd_rel->relkind;

	PlannedStmt *plan = bloomx_plan_query(query, QUERY_TEXT, NULL);

	bloomx_drop_first_permissions(plan);
	return plan;
}

static void
run_plan(const Search *search, PlannedStmt *plan)
{
	QueryDesc *run =
		CreateQueryDesc(plan, QUERY_TEXT, GetActiveSnapshot(), InvalidSnapshot,
						search->result, search->fields, NULL, 0);

	ExecutorStart(run, 0);
	bloomx_run_to_end(run);
	ExecutorFinish(run);
	ExecutorEnd(run);
	FreeQueryDesc(run);
}

static void
forget_plans(void)
{
	if (plan_memory == NULL)
		plan_memory = AllocSetContextCreate(CacheMemoryContext, "bloomx plans",
											ALLOCSET_DEFAULT_SIZES);
	saved_plans = NULL;
	MemoryContextReset(plan_memory);
	saved_plans = hash_create("bloomx plans", 64,
							  &(HASHCTL){.keysize = 2 * sizeof(Oid),
										 .entrysize = sizeof(SavedPlan),
										 .hcxt = plan_memory},
							  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	saved_generation = bloomx_invalidations;
}

/* The table must be locked.  A transient plan leaves out an index that is too new. */
static PlannedStmt *
saved_plan(const Search *search, Relation table)
{
	bool found;

	if (saved_plans == NULL || saved_generation != bloomx_invalidations)
		forget_plans();

	SavedPlan *saved =
		hash_search(saved_plans, (Oid[]){search->filter, RelationGetRelid(table)},
					HASH_ENTER, &found);

	if (found && saved->plan)
		return saved->plan;
	saved->plan = NULL;

	PlannedStmt *plan = plan_search(search, table);
	MemoryContext caller = MemoryContextSwitchTo(plan_memory);

	if (!plan->transientPlan)
		saved->plan = copyObjectImpl(plan);
	MemoryContextSwitchTo(caller);
	return plan;
}

/* A key's function can call bloom_find too, and must not free the plan that is in use. */
static void
search_table(const Search *search, Relation table, bool has_policies)
{
	if (has_policies || is_using_saved_plan)
	{
		run_plan(search, plan_search(search, table));
		return;
	}
	is_using_saved_plan = true;
	PG_TRY();
	{
		run_plan(search, saved_plan(search, table));
	}
	PG_FINALLY();
	{
		is_using_saved_plan = false;
	}
	PG_END_TRY();
}

/* Locks the table whose row type is the first argument's, and checks the right to read it. */
static Relation
open_source(FunctionCallInfo fcinfo)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, 0);
	Oid source = get_typ_typrelid(type);

	bloomx_require_argument(fcinfo, 1, "filter");
	if (OidIsValid(source))
		LockRelationOid(source, AccessShareLock);
	if (!OidIsValid(source) || bloomx_describe(PG_GETARG_OID(1))->source != source)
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
	List *types = copyObjectImpl(bloomx_describe(PG_GETARG_OID(1))->field_types);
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

/*
 * Locks the tables that have the key, and pushes the snapshot to read them with.  A table
 * may have been truncated or dropped before it was locked.  So after any invalidation the
 * filter is asked again, until it names only tables that were locked beforehand.
 */
static List *
lock_tables_with_key(FunctionCallInfo fcinfo)
{
	BloomxHandle *handle = bloomx_handle(PG_GETARG_OID(1));
	List *locked = NIL;

	for (;;)
	{
		uint64 invalidations = bloomx_invalidations;
		BloomxView *view = bloomx_begin_probes(handle, ACL_NO_RIGHTS);

		/* The rows must be read under the same snapshot as the counts. */
		Snapshot snapshot =
			view->is_latest
				? bloomx_move_snapshot_view(handle, GetActiveSnapshot()->curcid)
				: RegisterSnapshot(GetActiveSnapshot());
		List *tables = tables_with_key(fcinfo, view);

		PushActiveSnapshot(snapshot);
		UnregisterSnapshot(snapshot);
		foreach_oid (table, tables)
			LockRelationOid(table, AccessShareLock);
		if (invalidations == bloomx_invalidations ||
			list_difference_oid(tables, locked) == NIL)
			return tables;
		PopActiveSnapshot();
		locked = list_concat(locked, tables);
		CHECK_FOR_INTERRUPTS();
	}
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

	InitMaterializedSRF(fcinfo, 0);
	SetTuplestoreDestReceiverParams(search.result, result->setResult,
									CurrentMemoryContext, false, NULL, NULL);
	foreach_oid (relid, lock_tables_with_key(fcinfo))
	{
		Relation table = try_table_open(relid, NoLock);

		if (table == NULL)
			continue;
		if (search.fields == NULL)
			search.fields = fields_of_key(fcinfo);
		search_table(&search, table, has_policies);
		table_close(table, NoLock);
	}
	PopActiveSnapshot();
	table_close(search.source, NoLock);
	return (Datum) 0;
}
