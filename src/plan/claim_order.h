/*
 * claim_order.h
 *	  Making sure that a condition remembers only the rows that are kept.
 */
#ifndef BLOOMX_PLAN_CLAIM_ORDER_H
#define BLOOMX_PLAN_CLAIM_ORDER_H

#include "nodes/pathnodes.h"

extern void bloomx_order_query_claims(PlannerInfo *root);
extern void bloomx_order_claims(PlannerInfo *root, RelOptInfo *rel);
extern void bloomx_check_copy_condition(void);

#endif
