/*
 * calls.h
 *	  Recognizing calls of bloomx's functions, and telling the planner of them.
 */
#ifndef BLOOMX_PLAN_CALLS_H
#define BLOOMX_PLAN_CALLS_H

#include "nodes/pathnodes.h"

#include "catalog.h"

typedef enum BloomxProbeKind
{
	BLOOMX_CALL_CONTAINS, /* or either operator */
	BLOOMX_CALL_SEEN,
	BLOOMX_CALL_REMEMBER,
	BLOOMX_CALL_FORGET,
	BLOOMX_CALL_SKIP /* which is no function, but ON CONFLICT DO NOTHING */
} BloomxProbeKind;

/* A condition that is one call with a filter and a key, or the negation of one. */
typedef struct BloomxProbe
{
	BloomxProbeKind kind;
	bool wanted; /* the call's result for the rows that pass */
	Oid function;
	Node *call;
	Node *filter;
	Node *key;
	int key_argno;
} BloomxProbe;

static inline bool
bloomx_is_claim(const BloomxProbe *probe)
{
	return probe->kind != BLOOMX_CALL_CONTAINS && probe->kind != BLOOMX_CALL_SEEN;
}

/* calls.c */
extern bool bloomx_function_claims(Oid function);
extern bool bloomx_parse_call(Oid function, List *arguments, BloomxProbe *probe);
extern bool bloomx_parse_condition(Node *condition, BloomxProbe *probe);

/* estimates.c */
extern Selectivity bloomx_selectivity(PlannerInfo *root, Oid function, List *arguments,
									  int only_rel);
extern void bloomx_estimate_filter_rows(RelOptInfo *rel, const RangeTblEntry *entry);

/* hooks.c */
extern void bloomx_plan_init(void);

#endif
