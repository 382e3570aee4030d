/*
 * key.c
 *	  A tracker's key: an expression on the columns of one table.
 *
 * Users give a list of fields.  The key is the only one if that has a key type, and
 * otherwise bloom_key() of them.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "track/tracker.h"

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
	if (list_length(fields) == 1 && bloomx_is_key_type(exprType(linitial(fields))))
	{
		bloomx_kind_of(linitial(fields));
		return linitial(fields);
	}
	foreach_ptr (Node, field, fields)
		bloomx_field_writer(exprType(field), exprCollation(field));

	Oid function = bloomx_find_function(extension_schema, "bloom_key", "bloomx_sql_key",
										&(Oid){ANYOID}, 1);

	if (!OidIsValid(function))
		elog(ERROR, "function bloom_key() of bloomx is missing");
	return (Node *) makeFuncExpr(function, TEXTOID, fields, DEFAULT_COLLATION_OID,
								 InvalidOid, COERCE_EXPLICIT_CALL);
}

/* The reverse of bloomx_key_of_fields(). */
List *
bloomx_fields_of(Node *key)
{
	List *fields = bloomx_key_fields(key);

	if (fields == NIL ||
		(list_length(fields) == 1 && bloomx_is_key_type(exprType(linitial(fields)))))
		return list_make1(key);
	return fields;
}

static Node *
without_relabeling(Node *node)
{
	while (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	return node;
}

/* Is an expression of a query the field, apart from casts that change no value? */
bool
bloomx_is_field(Node *expression, Node *field)
{
	return equal(without_relabeling(expression), without_relabeling(field));
}

const BloomxKeyKind *
bloomx_kind_of(Node *key)
{
	return bloomx_key_kind(exprType(key), exprCollation(key));
}

/* The text is parsed again, so its constants must keep their values under any settings. */
static char *
describe_field(Oid table, Node *field)
{
	List *names = deparse_context_for(get_rel_name(table), table);
	int level = NewGUCNestLevel();

	bloomx_set_for_now("datestyle", "ISO");
	bloomx_set_for_now("intervalstyle", "postgres");
	bloomx_set_for_now("extra_float_digits", "3");

	char *text = deparse_expression(field, names, false, false);

	AtEOXact_GUC(true, level);
	return text;
}

/* The key as a user would give it to bloom_track().  The table must be locked. */
char *
bloomx_describe_key(Oid table, Node *key)
{
	StringInfoData text;

	initStringInfo(&text);
	foreach_ptr (Node, field, bloomx_fields_of(key))
	{
		/* An operator comes with its parentheses. */
		bool stands_alone =
			IsA(field, Var) || IsA(field, OpExpr) ||
			(IsA(field, FuncExpr) &&
			 ((const FuncExpr *) field)->funcformat == COERCE_EXPLICIT_CALL);

		appendStringInfo(&text, stands_alone ? "%s%s" : "%s(%s)",
						 text.len > 0 ? ", " : "", describe_field(table, field));
	}
	return text.data;
}

/* The reader lasts as long as the current memory context. */
BloomxKeyReader *
bloomx_key_reader(Node *key)
{
	BloomxKeyReader *reader = palloc(sizeof(BloomxKeyReader));

	*reader = (BloomxKeyReader){.kind = bloomx_kind_of(key),
								.column = IsA(key, Var) ? ((Var *) key)->varattno
														: InvalidAttrNumber,
								.expression =
									ExecInitExpr(expression_planner((Expr *) key), NULL),
								.context = CreateStandaloneExprContext()};
	return reader;
}

/* The key lasts until the next row is read. */
Datum
bloomx_key_of_row(const BloomxKeyReader *reader, TupleTableSlot *row, bool *is_null)
{
	if (!reader->context->ecxt_per_tuple_memory->isReset)
		ResetExprContext(reader->context);
	reader->context->ecxt_scantuple = row;
	return reader->column != InvalidAttrNumber
			   ? slot_getattr(row, reader->column, is_null)
			   : ExecEvalExprSwitchContext(reader->expression, reader->context, is_null);
}

/* False if the row's key is null. */
bool
bloomx_hash_row(const BloomxKeyReader *reader, TupleTableSlot *row, uint64 seed,
				uint64 *hash)
{
	MemoryContext caller = MemoryContextSwitchTo(reader->context->ecxt_per_tuple_memory);
	bool is_null;
	Datum key = bloomx_key_of_row(reader, row, &is_null);

	if (!is_null)
		*hash = reader->kind->hash(key, seed);
	MemoryContextSwitchTo(caller);
	return !is_null;
}
