/*
 * batch.h
 *	  The plan node BloomProbe, which tests one condition for many rows at a time.
 *
 * A probe of a large filter waits for memory, and in a batch those waits overlap.  The
 * node stands on a scan or a join, whose condition it has taken over.  A condition that
 * claims keys always has one, above all the joins of its query; see lift.c.
 *
 * - batch_plan.c decides where one goes.  custom_exprs has the condition if it can be
 *	 batched, and the plan's own conditions are tested after that, row by row.
 *   For ON CONFLICT it has the filter and the key instead; see skip.c.
 * - batch_exec.c runs it.
 * - read_ahead.c decides, for each run of the executor, whether it may read ahead.
 */
#ifndef BLOOMX_PLAN_BATCH_H
#define BLOOMX_PLAN_BATCH_H

#include "nodes/extensible.h"

#include "plan/calls.h"

#define BLOOMX_NODE_NAME "BloomProbe"

/* In rising order of freedom. */
typedef enum BloomxReadAhead
{
	BLOOMX_NEVER,
	BLOOMX_AFTER_FIRST_ROW, /* that the node has returned */
	BLOOMX_ALWAYS
} BloomxReadAhead;

/* The start of the node's state. */
typedef struct BloomxBatchNode
{
	CustomScanState scan;
	BloomxReadAhead read_ahead;
	BloomxLink link;
} BloomxBatchNode;

/* The conditions at the top of a query's joins. */
typedef struct BloomxLiftedCondition
{
	Node *claim;
	List *constants; /* to be tested once, before any row is read */
	List *options;   /* for the node's custom_private */
	List *others;    /* to be tested before the claim */
} BloomxLiftedCondition;

/* The members of the node's custom_private, which is a list of OIDs or NIL. */
enum
{
	BLOOMX_NODE_TARGET, /* a table that gets every row that passes the claim, or InvalidOid */
	BLOOMX_NODE_MAY_READ_AHEAD,
	BLOOMX_NODE_KEY_IDENTITY /* of the filter, only for ON CONFLICT */
};

/* skip.c */
extern void bloomx_skip_taken_keys(PlannerInfo *root, RelOptInfo *final);
extern void bloomx_check_may_skip(Oid relid, Oid filter, uint32 key_identity);

/* batch_plan.c */
extern Path *bloomx_skip_path(PlannerInfo *root, Path *child, Oid filter, Node *key,
							  bool may_read_ahead);
extern Path *bloomx_claim_path(PlannerInfo *root, RelOptInfo *rel, Path *child,
							   const BloomxLiftedCondition *lifted);
extern void bloomx_batch_plan_init(void);
extern void bloomx_batch_scans(PlannerInfo *root, RelOptInfo *rel);
extern void bloomx_batch_join(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
							  RelOptInfo *inner, JoinPathExtraData *extra);

/* batch_exec.c */
extern Node *bloomx_create_batch_node(CustomScan *plan);

/* read_ahead.c */
extern void bloomx_read_ahead_init(void);
extern void bloomx_register_batch_node(BloomxBatchNode *node);

#endif
