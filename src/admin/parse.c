/*
 * parse.c
 *	  Reading the argument key_columns of bloom_track().
 *
 * It is the list that CREATE INDEX has in its parentheses, and the server's own parser
 * reads and checks it as that.  The statement that is made for this is never run.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "parser/parse_utilcmd.h"
#include "parser/parser.h"
#include "utils/varlena.h"

#include "admin/admin.h"

#define STATEMENT_START "CREATE INDEX ON source ("
#define LIST_HINT                                                                        \
	"Write the key as in CREATE INDEX, such as 'tenant, lower(email)', with any other expression in parentheses."

static void
point_into_list(void *text)
{
	int position = geterrposition() - (int) strlen(STATEMENT_START);

	errposition(0);
	if (position > 0)
	{
		internalerrposition(position);
		internalerrquery(text);
	}
	if (geterrcode() == ERRCODE_SYNTAX_ERROR)
		errhint(LIST_HINT);
	errcontext("key of a tracked table, which is checked as that of an index is");
}

static bool
is_plain_element(const IndexElem *element)
{
	return element->opclass == NIL && element->ordering == SORTBY_DEFAULT &&
		   element->nulls_ordering == SORTBY_NULLS_DEFAULT;
}

/* The list could close its parenthesis and go on with anything. */
static IndexStmt *
parse_statement(const char *statement)
{
	List *statements = raw_parser(statement, RAW_PARSE_DEFAULT);
	IndexStmt *index = castNode(IndexStmt, linitial_node(RawStmt, statements)->stmt);
	bool is_plain = list_length(statements) == 1 && !index->whereClause &&
					!index->indexIncludingParams && !index->options &&
					!index->tableSpace && !index->nulls_not_distinct;

	foreach_node (IndexElem, element, index->indexParams)
		is_plain &= is_plain_element(element);
	if (!is_plain)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("a key can have only columns, expressions and their collations"));
	return index;
}

/* Turns a name into an expression, and moves a collation into that. */
static void
make_expression(IndexElem *element)
{
	if (element->name)
	{
		ColumnRef *column = makeNode(ColumnRef);

		column->fields = list_make1(makeString(element->name));
		column->location = -1;
		element->expr = (Node *) column;
		element->name = NULL;
	}
	if (element->collation != NIL)
	{
		CollateClause *clause = makeNode(CollateClause);

		clause->arg = element->expr;
		clause->collname = element->collation;
		clause->location = -1;
		element->expr = (Node *) clause;
	}
}

static List *
parse_expressions(Relation source, const char *text)
{
	ErrorContextCallback context = {error_context_stack, point_into_list,
									unconstify(char *, text)};
	char *statement = psprintf(STATEMENT_START "%s\n)", text);
	List *fields = NIL;

	error_context_stack = &context;

	IndexStmt *index = parse_statement(statement);

	foreach_node (IndexElem, element, index->indexParams)
		make_expression(element);
	foreach_node (IndexElem, element,
				  transformIndexStmt(RelationGetRelid(source), index, statement)
					  ->indexParams)
		fields = lappend(fields, element->expr);
	error_context_stack = context.previous;
	return fields;
}

/* Columns by themselves need no quotes for a name such as "order".  Otherwise NIL. */
static List *
parse_columns(Relation source, const char *text)
{
	List *names, *fields = NIL;

	if (!SplitIdentifierString(pstrdup(text), ',', &names))
		return NIL;
	foreach_ptr (char, name, names)
	{
		int number = attnameAttNum(source, name, false);

		if (number == InvalidAttrNumber)
			return NIL;
		fields = lappend(fields, bloomx_column_field(RelationGetRelid(source),
													 (AttrNumber) number));
	}
	return fields;
}

static void
check_column(Relation source, AttrNumber number)
{
	if (number <= 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a system column or a whole row cannot be tracked"),
				errhint("Name the columns that make the key."));

	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(source), number - 1);

	if (column->attgenerated && column->attgenerated != ATTRIBUTE_GENERATED_STORED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("virtual column \"%s\" cannot be tracked",
					   NameStr(column->attname)),
				errhint("Make it STORED, or track its expression."));
}

/* Simplifying an expression runs its functions, so that is done as the table's owner. */
static void
check_field(Relation source, Node *field)
{
	BloomxCaller caller = bloomx_become_owner(source);
	bool is_mutable =
		contain_mutable_functions((Node *) expression_planner((Expr *) field));

	bloomx_become_caller(caller);
	if (is_mutable)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("functions in a tracked key must be marked IMMUTABLE"),
				errdetail("%s could give another key for the same row.",
						  bloomx_describe_key(RelationGetRelid(source), field)),
				errhint("Dates, times and enums need no cast to be tracked."));
	foreach_node (Var, column, pull_var_clause(field, 0))
		check_column(source, column->varattno);
}

/* Names are looked up in the current search path.  The source must be locked. */
List *
bloomx_parse_fields(Relation source, const char *text)
{
	List *fields = parse_columns(source, text);

	if (fields == NIL)
		fields = parse_expressions(source, text);
	foreach_ptr (Node, field, fields)
		check_field(source, field);
	if (!contain_var_clause((Node *) fields))
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("key \"%s\" uses no column of \"%s\"", text,
					   RelationGetRelationName(source)),
				errhint(
					"Put double quotes around a column's name where SQL needs them."));
	if (list_length(list_concat_unique(NIL, fields)) < list_length(fields))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("a key column is given more than once in \"%s\"", text),
				errhint("Name each column once."));
	return fields;
}
