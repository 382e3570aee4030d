/*
 * conditions.h
 *	  Making sure that a condition uses up only the keys of rows that the query returns.
 *
 * The README says how.
 */
#ifndef BLOOMX_PLAN_CONDITIONS_H
#define BLOOMX_PLAN_CONDITIONS_H

#include "plan/calls.h"

/* What is known of one query, or subquery, of a statement that claims keys. */
typedef struct BloomxLevel
{
	PlannerInfo *root;
	Oid function; /* some claim of the statement, by which bloomx's schema is found */

	bool has_claims; /* anywhere in it, or in its subqueries */
	bool awaits_lift;
	bool is_lifted;
	Index gate;         /* the table that holds its WHERE condition back, or 0 */
	bool having_claims; /* its HAVING condition has one */
	bool filter_claims; /* the FILTER of an aggregate has one */

	/* These are set once it is planned. */
	bool yields_claimed_rows; /* so that discarding one would lose a key */
	bool claims_ahead;        /* of the rows that it has returned */
	bool has_windows;
	List *claim_options; /* of a node whose bloom_remember each of its rows has passed, or NIL */

	BloomxLink link;
} BloomxLevel;

/* level.c */
extern BloomxLevel *bloomx_find_level(const PlannerInfo *root);
extern BloomxLevel *bloomx_any_level(const PlannerGlobal *statement);
extern BloomxLevel *bloomx_level(PlannerInfo *root, Oid function);
extern BloomxLevel *bloomx_level_of_subplan(const PlannerInfo *root, int plan_id);

/* condition.c */
extern void bloomx_refuse_condition(const char *reason) __attribute__((noreturn));
extern bool bloomx_has_claim_in(const PlannerInfo *root, Node *expression);
extern Node *bloomx_null_as_false(Node *condition);
extern Node *bloomx_claims_last(const PlannerInfo *root, Node *condition);

/* lift.c */
extern void bloomx_note_claim(PlannerInfo *root, Oid function);
extern Node *bloomx_simplify_claim(PlannerInfo *root, const FuncExpr *call);
extern void bloomx_before_join_search(PlannerInfo *root);
extern void bloomx_after_join_search(PlannerInfo *root, RelOptInfo *join);

/* later_steps.c */
extern void bloomx_check_later_steps(PlannerInfo *root, RelOptInfo *final);

/* memoize.c */
extern void bloomx_note_memoized_statement(void);
extern void bloomx_prevent_memoize(const PlannerInfo *root, RelOptInfo *rel,
								   RangeTblEntry *entry);

/* copy_condition.c */
extern void bloomx_check_copy_condition(void);

#endif
