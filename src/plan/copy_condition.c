/*
 * copy_condition.c
 *	  Checking the condition of COPY, which has no planner and runs as it is written.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "tcop/pquery.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "plan/calls.h"
#include "plan/conditions.h"
#include "xact/pending.h"

/* Our own simplification of the condition calls us again. */
static bool is_simplifying;

/* COPY has changed its own parse tree in place, so the text is parsed again. */
static CopyStmt *
parse_again(const PlannedStmt *statement)
{
	const char *text = ActivePortal->sourceText + Max(statement->stmt_location, 0);
	List *parsed =
		raw_parser(statement->stmt_len > 0 ? pnstrdup(text, statement->stmt_len) : text,
				   RAW_PARSE_DEFAULT);
	Node *first = parsed != NIL ? linitial_node(RawStmt, parsed)->stmt : NULL;

	return first && IsA(first, CopyStmt) ? (CopyStmt *) first : NULL;
}

/* The parts of the condition, in the form and order in which COPY tests them. */
static List *
simplify_condition(const CopyStmt *copy)
{
	Relation table = table_openrv(copy->relation, RowExclusiveLock);
	ParseState *state = make_parsestate(NULL);

	addNSItemToQuery(state,
					 addRangeTableEntryForRelation(state, table, RowExclusiveLock, NULL,
												   false, false),
					 false, true, true);

	Node *condition =
		coerce_to_boolean(state,
						  transformExpr(state, copy->whereClause, EXPR_KIND_COPY_WHERE),
						  "WHERE");

	assign_expr_collations(state, condition);
	table_close(table, NoLock);
	free_parsestate(state);
	return make_ands_implicit(
		canonicalize_qual((Expr *) eval_const_expressions(NULL, condition), false));
}

/*
 * Each row that is stored passes the claim, so its key is to be checked.  Only the first
 * call counts.
 */
static void
open_scope_for(Oid target)
{
	static BloomxScope scope;

	if (bloomx_scope_is_open(scope) || get_rel_relkind(target) == RELKIND_VIEW)
		return;
	scope = bloomx_open_scope(ActivePortal->portalContext);
	bloomx_set_scope_target(scope, target);
	bloomx_set_condition_scope(scope);
}

/* Call when a claim is simplified outside the planner, which COPY does before any row. */
void
bloomx_check_copy_condition(void)
{
	const PlannedStmt *statement =
		ActivePortal && ActivePortal->stmts != NIL ? linitial(ActivePortal->stmts) : NULL;
	BloomxProbe probe;
	ListCell *cell;

	if (is_simplifying || statement == NULL || statement->utilityStmt == NULL ||
		!IsA(statement->utilityStmt, CopyStmt) ||
		((CopyStmt *) statement->utilityStmt)->whereClause == NULL)
		return;

	const CopyStmt *copy = parse_again(statement);
	List *volatile parts = NIL;

	is_simplifying = true;
	PG_TRY();
	{
		parts = copy ? simplify_condition(copy) : NIL;
	}
	PG_FINALLY();
	{
		is_simplifying = false;
	}
	PG_END_TRY();

	foreach (cell, parts)
		if (bloomx_has_claim_in(NULL, lfirst(cell)) &&
			(lnext(parts, cell) ||
			 !equal(bloomx_claims_last(NULL, copyObjectImpl(lfirst(cell))),
					lfirst(cell))))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg(
						"a condition that changes a filter table must come last in COPY"),
					errdetail(
						"It would change the filter for rows that are then discarded."),
					errhint(
						"Write the other conditions of WHERE before it. Within an OR, write each of them as (condition) IS TRUE."));
	if (parts != NIL && bloomx_parse_condition(llast(parts), &probe) &&
		probe.kind == BLOOMX_CALL_REMEMBER && probe.wanted && ActiveSnapshotSet())
		open_scope_for(RangeVarGetRelid(copy->relation, NoLock, false));
}
