/*
 * estimates.h
 *	  What the planner is told about probes.
 */
#ifndef BLOOMX_PLAN_ESTIMATES_H
#define BLOOMX_PLAN_ESTIMATES_H

#include "nodes/pathnodes.h"

extern Selectivity bloomx_selectivity(PlannerInfo *root, Oid function, List *arguments,
									  int only_rel);
extern void bloomx_estimate_filter_rows(RelOptInfo *rel, const RangeTblEntry *entry);

#endif
