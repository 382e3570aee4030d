/*
 * find.c
 *	  bloom_partitions and bloom_find: the tables that have a key, and its rows in those.
 */
#include "postgres.h"

#include "access/relation.h"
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
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "calls/calls.h"
#include "prune/prune.h"

#define QUERY_TEXT "bloom_find"

PG_FUNCTION_INFO_V1(bloomx_sql_partitions);
Datum
bloomx_sql_partitions(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	bloomx_require_argument(fcinfo, 0, "filter");
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);

	BloomxCallSite *site = bloomx_call_site(fcinfo);
	BloomxHandle *handle = bloomx_handle(PG_GETARG_OID(0));
	BloomxView *view = bloomx_begin_site_probes(site, handle);

	bloomx_check_knows_tables(handle, view, site->kind->key_type);
	if (PG_ARGISNULL(1))
		return (Datum) 0;

	List *tables =
		bloomx_tables_with_hash(handle, view,
								bloomx_hash_key_for(site, handle->relid,
													bloomx_seed_of(handle, view),
													PG_GETARG_DATUM(1)));

	handle->counts[BLOOMX_COUNT_PROBES]++;
	handle->counts[BLOOMX_COUNT_FOUND] += tables != NIL;
	foreach_oid (table, tables)
		tuplestore_putvalues(result->setResult, result->setDesc,
							 &(Datum){ObjectIdGetDatum(table)}, &(bool){false});
	return (Datum) 0;
}

static Node *
make_value(Oid type, Datum value, bool is_null)
{
	return (Node *) makeConst(type, -1, get_typcollation(type), get_typlen(type), value,
							  is_null, get_typbyval(type));
}

/* "field = value", by the base type's own equality. */
static Node *
field_equals(ParseState *parser, Node *field, Node *value)
{
	Oid type = getBaseType(exprType(field));

	return (Node *) make_op(parser, SystemFuncName("="),
							coerce_to_specific_type(parser, field, type, QUERY_TEXT),
							coerce_to_specific_type(parser, value,
													type == BPCHAROID ? type
																	  : exprType(value),
													QUERY_TEXT),
							NULL, -1);
}

/*
 * Sets the values of the key that is the call's third argument, and returns the fields
 * that must equal them.
 */
static List *
read_key(BloomxKeyedQuery *keyed, FunctionCallInfo fcinfo)
{
	BloomxCallSite *site = bloomx_call_site(fcinfo);
	const BloomxDescription *filter = bloomx_describe(keyed->filter);
	Node *key = copyObjectImpl(filter->key);
	List *types = copyObjectImpl(filter->field_types);

	keyed->key_identity = filter->key_identity;
	bloomx_fit_call_site(site, filter->key_type);
	bloomx_check_key_type(filter->key_type, site->kind->key_type);
	keyed->is_composite = types != NIL;
	if (!keyed->is_composite)
	{
		bool is_converted = site->kind != site->declared;
		Datum value = is_converted && !PG_ARGISNULL(2)
						  ? bloomx_read_uuid(PG_GETARG_DATUM(2))
						  : PG_GETARG_DATUM(2);

		bloomx_check_not_wrapped(site->key);
		keyed->values =
			list_make1(make_value(is_converted ? UUIDOID : site->kind->sql_type, value,
								  PG_ARGISNULL(2)));
		return list_make1(key);
	}
	bloomx_match_fields(site->key, types);

	const Datum *values =
		PG_ARGISNULL(2) ? NULL : bloomx_read_fields(PG_GETARG_DATUM(2), types);

	foreach_ptr (Node, type, types)
		keyed->values =
			lappend(keyed->values,
					make_value(bloomx_type_to_read(type),
							   values ? values[foreach_current_index(type)] : 0,
							   values == NULL));
	return bloomx_key_fields(key);
}

/*
 * The plain query, with nulls for the source's dropped columns.  It is built without a
 * name, since renaming a schema takes no lock that would keep one valid.
 */
static Query *
plain_query(Relation source, List *fields, List *values)
{
	ParseState *parser = make_parsestate(NULL);
	Query *query = makeNode(Query);
	List *conditions = NIL;

	addNSItemToQuery(parser,
					 addRangeTableEntryForRelation(parser, source, AccessShareLock, NULL,
												   source->rd_rel->relkind ==
													   RELKIND_PARTITIONED_TABLE,
												   true),
					 true, false, false);
	for (int i = 0; i < RelationGetDescr(source)->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(source), i);
		Expr *value = column->attisdropped
						  ? (Expr *) makeNullConst(INT4OID, -1, InvalidOid)
						  : (Expr *) makeVar(1, column->attnum, column->atttypid,
											 column->atttypmod, column->attcollation, 0);

		if (!column->attisdropped)
			markVarForSelectPriv(parser, (Var *) value);
		query->targetList = lappend(query->targetList,
									makeTargetEntry(value, column->attnum, NULL, false));
	}
	foreach_ptr (Node, field, fields)
		conditions =
			lappend(conditions,
					field_equals(parser, field,
								 list_nth(values, foreach_current_index(field))));
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = parser->p_rtable;
	bloomx_take_permissions(query, parser);
	query->jointree =
		makeFromExpr(parser->p_joinlist, (Node *) make_ands_explicit(conditions));
	assign_query_collations(parser, query);
	return linitial(QueryRewrite(query));
}

static bool
has_columns_of(TupleDesc expected, TupleDesc columns)
{
	for (int i = 0; i < Min(expected->natts, columns->natts); i++)
		if (!TupleDescAttr(columns, i)->attisdropped &&
			TupleDescAttr(columns, i)->atttypid != TupleDescAttr(expected, i)->atttypid)
			return false;
	return expected->natts == columns->natts;
}

/* Locks the table whose row type is the first argument's, and checks the right to read it. */
static Relation
open_source(FunctionCallInfo fcinfo)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, 0);
	Oid relid = get_typ_typrelid(type);

	bloomx_require_argument(fcinfo, 1, "filter");

	Relation source =
		OidIsValid(relid) ? try_relation_open(relid, AccessShareLock) : NULL;

	if (source == NULL && get_typtype(type) == '\0')
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("the table of bloom_find() has been dropped"));

	const BloomxDescription *filter = bloomx_describe(PG_GETARG_OID(1));

	if (source == NULL || filter->source != relid)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("\"%s\" does not track a table with rows of type %s",
					   DatumGetCString(
						   DirectFunctionCall1(regclassout, PG_GETARG_DATUM(1))),
					   format_type_be(type)),
				errhint("Write the call as bloom_find(NULL::source, filter, key)."));
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ALL) !=
			ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relid));
	if (result && result->expectedDesc &&
		!has_columns_of(result->expectedDesc, RelationGetDescr(source)))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the columns of \"%s\" have changed since the call of bloom_find() was read",
					   get_rel_name(relid)),
				errhint("Try again. If the statement is prepared, prepare it again."));
	if (filter->key == NULL)
		bloomx_require_current(filter->filter);
	return source;
}

/* Like an index, the filter needs no rights of its own here. */
PG_FUNCTION_INFO_V1(bloomx_sql_find);
Datum
bloomx_sql_find(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Relation source = open_source(fcinfo);
	BloomxKeyedQuery keyed = {.table = 1, .filter = PG_GETARG_OID(1)};
	BloomxExecution execution = {.text = QUERY_TEXT};
	List *fields = read_key(&keyed, fcinfo);
	DestReceiver *rows = CreateDestReceiver(DestTuplestore);

	keyed.query = plain_query(source, fields, keyed.values);
	InitMaterializedSRF(fcinfo, 0);
	SetTuplestoreDestReceiverParams(rows, result->setResult, CurrentMemoryContext, false,
									NULL, NULL);
	PushCopiedSnapshot(GetActiveSnapshot());

	PlannedStmt *plan = bloomx_plan_keyed_query(&keyed, &execution);
	QueryDesc *run = CreateQueryDesc(plan, QUERY_TEXT, GetActiveSnapshot(),
									 InvalidSnapshot, rows, NULL, NULL, 0);

	ExecutorStart(run, 0);
	bloomx_run_to_end(run);
	bloomx_handle(keyed.filter)->counts[BLOOMX_COUNT_PROBES] += !PG_ARGISNULL(2);
	bloomx_handle(keyed.filter)->counts[BLOOMX_COUNT_FOUND] +=
		run->estate->es_processed > 0;
	ExecutorFinish(run);
	ExecutorEnd(run);
	FreeQueryDesc(run);
	PopActiveSnapshot();
	table_close(source, NoLock);
	return (Datum) 0;
}
