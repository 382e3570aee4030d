/*
 * key.c
 *	  A tracker's key: an expression on the columns of one table.
 *
 * Users give a list of fields.  The key is the only one, or else bloom_key() of them.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "keys/composite_key.h"
#include "keys/fields.h"
#include "table/rights.h"
#include "track/key.h"

Node *
bloomx_column_field(Oid table, AttrNumber column)
{
	Oid type, collation;
	int32 modifier;

	get_atttypetypmodcoll(table, column, &type, &modifier, &collation);
	return (Node *) makeVar(1, column, type, modifier, collation, 0);
}

/* Checks that the fields can make a key. */
Node *
bloomx_key_of_fields(List *fields, Oid extension_schema)
{
	ListCell *cell;

	if (list_length(fields) == 1)
	{
		bloomx_kind_of(linitial(fields));
		return linitial(fields);
	}
	foreach (cell, fields)
		bloomx_field_writer(exprType(lfirst(cell)), exprCollation(lfirst(cell)));

	Oid function =
		GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("bloom_key"),
						PointerGetDatum(buildoidvector(&(Oid){ANYOID}, 1)),
						ObjectIdGetDatum(extension_schema));

	if (!OidIsValid(function))
		elog(ERROR, "function bloom_key() of bloomx is missing");
	return (Node *) makeFuncExpr(function, TEXTOID, fields, DEFAULT_COLLATION_OID,
								 InvalidOid, COERCE_EXPLICIT_CALL);
}

static Node *
named_column(Relation source, const char *name)
{
	int number = attnameAttNum(source, name, false);

	if (number == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist", name,
					   RelationGetRelationName(source)),
				errhint(
					"Name the columns as in SQL, with double quotes where they need them."));

	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(source), number - 1);

	if (column->attgenerated && column->attgenerated != ATTRIBUTE_GENERATED_STORED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("virtual column \"%s\" cannot be tracked", name),
				errhint("Make it STORED."));
	return bloomx_column_field(RelationGetRelid(source), (AttrNumber) number);
}

/* Reads the argument key_columns of bloom_track(). */
List *
bloomx_parse_fields(Relation source, const char *text)
{
	List *names, *fields = NIL;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(text), ',', &names) || names == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid list of key columns: \"%s\"", text),
				errhint(
					"Give column names with commas between them, such as 'tenant, id'."));
	foreach (cell, names)
		fields = list_append_unique(fields, named_column(source, lfirst(cell)));
	if (list_length(fields) < list_length(names))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("a key column is given more than once in \"%s\"", text),
				errhint("Name each column once."));
	return fields;
}

/* The reverse of bloomx_key_of_fields(). */
List *
bloomx_fields_of(Node *key)
{
	List *fields = bloomx_key_fields(key);

	return fields != NIL ? fields : list_make1(key);
}

const BloomxKeyKind *
bloomx_kind_of(Node *key)
{
	return bloomx_key_kind(exprType(key), exprCollation(key));
}

/* The key as a user would give it to bloom_track().  The table must be locked. */
char *
bloomx_describe_key(Oid table, Node *key)
{
	return deparse_expression((Node *) bloomx_fields_of(key),
							  deparse_context_for(get_rel_name(table), table), false,
							  false);
}

/* The key in SQL, with every name qualified, and the columns by `row`. */
char *
bloomx_key_in_row(Oid table, Node *key, const char *row)
{
	Relation relation = table_open(table, AccessShareLock);
	BloomxCaller caller = bloomx_become_owner(relation);
	char *text = deparse_expression(key, deparse_context_for(row, table), true, false);

	bloomx_become_caller(caller);
	table_close(relation, NoLock);
	return text;
}

/* The reader lasts as long as the current memory context. */
BloomxKeyReader *
bloomx_key_reader(Node *key)
{
	BloomxKeyReader *reader = palloc(sizeof(BloomxKeyReader));

	*reader = (BloomxKeyReader){.kind = bloomx_kind_of(key),
								.expression =
									ExecInitExpr(expression_planner((Expr *) key), NULL),
								.context = CreateStandaloneExprContext()};
	return reader;
}

/* False if the row's key is null. */
bool
bloomx_hash_row(const BloomxKeyReader *reader, TupleTableSlot *row, uint64 *hash)
{
	MemoryContext caller = MemoryContextSwitchTo(reader->context->ecxt_per_tuple_memory);
	bool is_null;

	ResetExprContext(reader->context);
	reader->context->ecxt_scantuple = row;

	Datum key = ExecEvalExpr(reader->expression, reader->context, &is_null);

	if (!is_null)
		*hash = reader->kind->hash(key);
	MemoryContextSwitchTo(caller);
	return !is_null;
}
