/*
 * batch_exec.c
 *	  Running the node BloomProbe.
 *
 * The node reads rows, hashes their keys and copies the columns that are needed above it.
 * It then probes the hashes together, and returns the rows that pass.  A key is
 * remembered or forgotten only when its row's turn comes, since a trigger of an earlier
 * row may use the same filter; the batch just does the looking up for that.  For ON
 * CONFLICT the node has a filter and a key, and no function.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/relscan.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_proc.h"
#include "commands/explain.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "calls/calls.h"
#include "plan/batch.h"

#define BATCH_ROWS BLOOMX_CLAIM_STEP

/* Wide rows end a batch early, so that it stays in the CPU's cache. */
#define BATCH_BYTES ((Size) 256 * 1024)
#define FIRST_BLOCK_BYTES ((Size) 64 * 1024)

/* Any other outcome of a row is the place of its key among the batch's hashes. */
enum
{
	ANSWERED_FALSE = -1,
	ANSWERED_TRUE = -2
};

typedef struct Batch
{
	int rows;
	int returned; /* or passed over */
	bool is_last;
	int16 outcomes[BATCH_ROWS];
	Datum *values; /* the kept columns, row by row */
	bool *nulls;

	int keys;
	int probed; /* the rest are for the node's current filter */
	uint64_t hashes[BATCH_ROWS];
	bool found[BATCH_ROWS];
	BloomxLookahead claims;
} Batch;

typedef struct NodeState
{
	BloomxBatchNode base;
	BloomxProbe probe;
	ExprState *filter_expression;
	ExprState *key_expression;
	bool filter_varies;
	FunctionCallInfo call; /* of the SQL function, with the current arguments */
	BloomxCallSite *site;  /* if that takes a filter table */
	const BloomxKeyKind *kind;
	uint64 seed;       /* of the batch's hashes */
	BloomxScope scope; /* of its claims, which end with the query */

	int column_count;
	int *columns; /* of the child's, those that are kept, counted from 0 */

	Oid target; /* that gets every row that passes, if that is known */
	bool may_read_ahead;
	bool is_routed; /* to partitions, by an INSERT that skips */
	bool has_returned;
	MemoryContext memory;                   /* of the batch; NULL between scans */
	Batch *batch;                           /* or NULL */
	Datum filter;                           /* of the keys that are not yet probed */
	char stored_filter[TOAST_POINTER_SIZE]; /* what that points to, if it varies */
} NodeState;

static inline NullableDatum *
filter_argument(const NodeState *node)
{
	return &node->call->args[1 - node->probe.key_argno];
}

static inline BloomxHandle *
table_of(const NodeState *node)
{
	return bloomx_handle(DatumGetObjectId(node->filter));
}

static inline void
open_scope(NodeState *node)
{
	if (node->scope != 0)
		return;
	node->scope = bloomx_open_scope(node->base.scan.ss.ps.state->es_query_cxt);
	bloomx_set_scope_target(node->scope, node->target);
}

static inline BloomxClaimant
claimant_of(const NodeState *node)
{
	static const BloomxAction actions[] = {[BLOOMX_CALL_REMEMBER] = BLOOMX_REMEMBER,
										   [BLOOMX_CALL_FORGET] = BLOOMX_FORGET,
										   [BLOOMX_CALL_SKIP] = BLOOMX_RESERVE};

	Assert(bloomx_is_claim(&node->probe));
	return (BloomxClaimant){.handle = table_of(node),
							.action = actions[node->probe.kind],
							.scope = node->scope};
}

static void
probe_keys(NodeState *node)
{
	Batch *batch = node->batch;
	const uint64_t *hashes = batch->hashes + batch->probed;
	bool *found = batch->found + batch->probed;
	int count = batch->keys - batch->probed;

	batch->probed = batch->keys;
	if (count == 0)
		return;
	if (node->probe.kind == BLOOMX_CALL_CONTAINS)
		bloomx_probe_value(node->filter, node->kind->key_type, hashes, count, found);
	else if (node->probe.kind == BLOOMX_CALL_SEEN)
		bloomx_probe_table(table_of(node),
						   bloomx_begin_probes(table_of(node), ACL_SELECT),
						   node->kind->key_type, hashes, count, found);
	else
	{
		BloomxClaimant claimant = claimant_of(node);

		bloomx_look_ahead(&claimant, &batch->claims, hashes, count);
	}
}

static inline void
begin_claims(const NodeState *node, const BloomxClaimant *claimant)
{
	if (claimant->action == BLOOMX_RESERVE)
		bloomx_begin_changes(claimant->handle, node->kind->key_type);
	else
		bloomx_begin_claims(claimant, node->site);
}

/* Makes the checks that the function makes before it looks at a key. */
static void
begin_keys(NodeState *node)
{
	if (node->probe.kind == BLOOMX_CALL_CONTAINS)
	{
		node->kind = bloomx_key_argument(node->call, node->probe.key_argno);
		node->seed = BLOOMX_VALUE_SEED;
		return;
	}
	if (node->probe.kind != BLOOMX_CALL_SKIP)
		node->site = bloomx_call_site(node->call);
	if (node->probe.kind == BLOOMX_CALL_SEEN)
		node->seed = bloomx_seed_of(table_of(node),
									bloomx_begin_site_probes(node->site, table_of(node)));
	else
	{
		if (node->site)
			open_scope(node);

		BloomxClaimant claimant = claimant_of(node);

		begin_claims(node, &claimant);
		node->seed = claimant.handle->description.layout.seed;
	}
	if (node->site)
		node->kind = node->site->kind;
}

/* A filter that comes with the row outlasts it only as a pointer to a stored value. */
static inline bool
adopt_filter(NodeState *node, Datum filter)
{
	const char *pointer = DatumGetPointer(filter);

	if (!VARATT_IS_EXTERNAL_ONDISK(pointer))
		return false;
	if (unlikely(memcmp(pointer, node->stored_filter, TOAST_POINTER_SIZE) != 0))
	{
		probe_keys(node);
		node->filter =
			PointerGetDatum(memcpy(node->stored_filter, pointer, TOAST_POINTER_SIZE));
	}
	return true;
}

/*
 * What cannot wait for the batch is left to the function, which changes nothing for a
 * null.
 */
static inline int16
take_key(NodeState *node, ExprContext *context)
{
	NullableDatum *filter = filter_argument(node);
	NullableDatum *key = &node->call->args[node->probe.key_argno];
	Batch *batch = node->batch;

	if (node->filter_varies)
		filter->value = ExecEvalExpr(node->filter_expression, context, &filter->isnull);
	key->value = ExecEvalExpr(node->key_expression, context, &key->isnull);
	if (unlikely(filter->isnull || key->isnull) ||
		(node->filter_varies && !adopt_filter(node, filter->value)))
		return node->probe.kind == BLOOMX_CALL_SKIP ||
					   DatumGetBool(FunctionCallInvoke(node->call))
				   ? ANSWERED_TRUE
				   : ANSWERED_FALSE;
	if (unlikely(batch->keys == 0))
		begin_keys(node);
	batch->hashes[batch->keys] =
		node->site ? bloomx_hash_key_for(node->site, DatumGetObjectId(node->filter),
										 node->seed, key->value)
				   : node->kind->hash(key->value, node->seed);
	return (int16) batch->keys++;
}

/* Copies into the current memory context, and returns about how many bytes. */
static inline Size
keep_columns(NodeState *node, TupleTableSlot *row)
{
	Datum *values = node->batch->values + (size_t) node->batch->rows * node->column_count;
	bool *nulls = node->batch->nulls + (size_t) node->batch->rows * node->column_count;
	Size bytes = 0;

	for (int i = 0; i < node->column_count; i++)
	{
		const FormData_pg_attribute *column =
			TupleDescAttr(row->tts_tupleDescriptor, node->columns[i]);

		values[i] = slot_getattr(row, node->columns[i] + 1, &nulls[i]);
		if (nulls[i] || column->attbyval)
			continue;
		values[i] = datumCopy(values[i], false, column->attlen);
		bytes += column->attlen == -1 ? VARSIZE_ANY(DatumGetPointer(values[i])) : 0;
	}
	return bytes;
}

static void
begin_batch(NodeState *node, int rows)
{
	if (node->memory == NULL)
		node->memory = AllocSetContextCreate(node->base.scan.ss.ps.state->es_query_cxt,
											 "bloomx batch", 0, FIRST_BLOCK_BYTES,
											 ALLOCSET_DEFAULT_MAXSIZE);
	MemoryContextReset(node->memory);

	Batch *batch = node->batch = MemoryContextAlloc(node->memory, sizeof(Batch));
	size_t cells = (size_t) rows * node->column_count;

	batch->rows = batch->returned = batch->keys = batch->probed = 0;
	batch->is_last = false;
	batch->values = MemoryContextAlloc(node->memory, cells * sizeof(Datum));
	batch->nulls = MemoryContextAlloc(node->memory, cells * sizeof(bool));
}

static pg_noinline void
read_batch(NodeState *node)
{
	PlanState *self = &node->base.scan.ss.ps;
	ExprContext *context = self->ps_ExprContext;
	MemoryContext caller = CurrentMemoryContext;
	int limit = node->may_read_ahead &&
						node->base.read_ahead >=
							(node->has_returned ? BLOOMX_AFTER_FIRST_ROW : BLOOMX_ALWAYS)
					? BATCH_ROWS
					: 1;

	CHECK_FOR_INTERRUPTS();
	begin_batch(node, limit);

	Batch *batch = node->batch;

	for (Size bytes = 0; batch->rows < limit && bytes < BATCH_BYTES; batch->rows++)
	{
		TupleTableSlot *row = context->ecxt_scantuple =
			ExecProcNode(outerPlanState(self));

		batch->is_last = TupIsNull(row);
		if (batch->is_last)
			break;
		MemoryContextSwitchTo(node->memory);
		if (batch->rows == 0 && !node->filter_varies)
			node->filter = filter_argument(node)->value =
				ExecEvalExpr(node->filter_expression, context,
							 &filter_argument(node)->isnull);
		bytes += keep_columns(node, row);
		if (!context->ecxt_per_tuple_memory->isReset)
			ResetExprContext(context);
		MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
		batch->outcomes[batch->rows] = take_key(node, context);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	probe_keys(node);
	MemoryContextSwitchTo(caller);
	InstrCountTuples2(self, batch->rows > 0);
}

/*
 * The planner has looked at the triggers of a plain table, but those of partitions are
 * known only once a view has been read.  Until then no row is read ahead.
 */
static inline bool
sees_final_key(NodeState *node, BloomxHandle *handle)
{
	const CustomScan *plan = (const CustomScan *) node->base.scan.ss.ps.plan;

	bloomx_latest_view(handle);

	bool is_final = !(node->is_routed && handle->description.may_change_keys);

	node->may_read_ahead =
		is_final && list_nth_oid(plan->custom_private, BLOOMX_NODE_MAY_READ_AHEAD);
	return is_final;
}

static bool
claim(NodeState *node, int place)
{
	ExprContext *context = node->base.scan.ss.ps.ps_ExprContext;
	Batch *batch = node->batch;

	ResetExprContext(context);

	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	BloomxClaimant claimant = claimant_of(node);

	begin_claims(node, &claimant);

	/* A trigger of an earlier row may have truncated the filter. */
	if (unlikely(claimant.handle->description.layout.seed != node->seed))
		bloomx_report_concurrent_change(claimant.handle->relid);

	bool changed = true;

	if (claimant.action != BLOOMX_RESERVE || sees_final_key(node, claimant.handle))
		bloomx_claim_keys(&claimant, &batch->claims, place, 1, &changed);
	MemoryContextSwitchTo(caller);
	return changed;
}

static inline bool
passes(NodeState *node, int row)
{
	int outcome = node->batch->outcomes[row];

	return node->probe.wanted == (outcome < 0 ? outcome == ANSWERED_TRUE
								  : bloomx_is_claim(&node->probe)
									  ? claim(node, outcome)
									  : node->batch->found[outcome]);
}

/* Columns that are not kept are left null. */
static inline TupleTableSlot *
restore_row(NodeState *node, int row)
{
	ScanState *self = &node->base.scan.ss;
	TupleTableSlot *slot = ExecClearTuple(self->ss_ScanTupleSlot);

	for (int i = 0; i < node->column_count; i++)
	{
		slot->tts_values[node->columns[i]] =
			node->batch->values[row * node->column_count + i];
		slot->tts_isnull[node->columns[i]] =
			node->batch->nulls[row * node->column_count + i];
	}

	/* WHERE CURRENT OF looks here, in a cursor that goes row by row. */
	if (self->ss_currentRelation && node->base.read_ahead == BLOOMX_NEVER)
	{
		const PlanState *child = outerPlanState(self);

		slot->tts_tid =
			IsA(child, IndexOnlyScanState)
				? ((const IndexOnlyScanState *) child)->ioss_ScanDesc->xs_heaptid
				: ((const ScanState *) child)->ss_ScanTupleSlot->tts_tid;
		slot->tts_tableOid = RelationGetRelid(self->ss_currentRelation);
	}
	return ExecStoreVirtualTuple(slot);
}

/* A scan of many partitions has the memory of only one node at a time. */
static void
end_scan(NodeState *node)
{
	ExecClearTuple(node->base.scan.ss.ss_ScanTupleSlot);
	if (node->memory)
		MemoryContextDelete(node->memory);
	node->memory = NULL;
	node->batch = NULL;
	node->has_returned = false;
}

/* A condition that is more than one call claims its keys through the SQL function. */
static TupleTableSlot *
next_unbatched_row(NodeState *node)
{
	ScanState *self = &node->base.scan.ss;
	ExprContext *context = self->ps.ps_ExprContext;

	open_scope(node);
	for (;;)
	{
		TupleTableSlot *row = ExecProcNode(outerPlanState(self));

		if (TupIsNull(row))
			return ExecClearTuple(self->ss_ScanTupleSlot);
		ResetExprContext(context);
		context->ecxt_scantuple = ExecClearTuple(self->ss_ScanTupleSlot);
		for (int i = 0; i < node->column_count; i++)
			self->ss_ScanTupleSlot->tts_values[node->columns[i]] =
				slot_getattr(row, node->columns[i] + 1,
							 &self->ss_ScanTupleSlot->tts_isnull[node->columns[i]]);
		ExecStoreVirtualTuple(self->ss_ScanTupleSlot);

		BloomxScope outer = bloomx_set_condition_scope(node->scope);
		bool is_kept = ExecQual(self->ps.qual, context);

		bloomx_set_condition_scope(outer);
		if (is_kept)
			return self->ps.ps_ProjInfo ? ExecProject(self->ps.ps_ProjInfo)
										: self->ss_ScanTupleSlot;
		InstrCountFiltered1(self, 1);
	}
}

static TupleTableSlot *
next_row(CustomScanState *state)
{
	NodeState *node = (NodeState *) state;
	PlanState *self = &state->ss.ps;

	if (node->call == NULL)
		return next_unbatched_row(node);

	for (;;)
	{
		while (
			unlikely(node->batch == NULL || node->batch->returned == node->batch->rows))
		{
			if (node->batch && node->batch->is_last)
			{
				end_scan(node);
				return NULL;
			}
			read_batch(node);
		}

		int row = node->batch->returned++;

		if (!passes(node, row))
		{
			InstrCountFiltered2(self, 1);
			continue;
		}
		if (!self->ps_ExprContext->ecxt_per_tuple_memory->isReset)
			ResetExprContext(self->ps_ExprContext);
		self->ps_ExprContext->ecxt_scantuple = restore_row(node, row);
		if (ExecQual(self->qual, self->ps_ExprContext))
			break;
		InstrCountFiltered1(self, 1);
	}
	node->has_returned = true;
	return self->ps_ProjInfo ? ExecProject(self->ps_ProjInfo)
							 : state->ss.ss_ScanTupleSlot;
}

static void
choose_columns(NodeState *node, const Plan *plan)
{
	TupleTableSlot *slot = node->base.scan.ss.ss_ScanTupleSlot;
	Bitmapset *used = NULL;

	pull_varattnos((Node *) list_make2(plan->targetlist, plan->qual), INDEX_VAR, &used);
	node->columns = palloc(bms_num_members(used) * sizeof(int));
	for (int i = -1; (i = bms_next_member(used, i)) >= 0;)
		node->columns[node->column_count++] = i + FirstLowInvalidHeapAttributeNumber - 1;
	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
}

static void
prepare_call(NodeState *node)
{
	FmgrInfo *function = palloc(sizeof(FmgrInfo));
	AclResult right = bloomx_function_aclcheck(node->probe.function, GetUserId());

	if (right != ACLCHECK_OK)
		aclcheck_error(right, OBJECT_FUNCTION, get_func_name(node->probe.function));
	InvokeFunctionExecuteHook(node->probe.function);
	fmgr_info(node->probe.function, function);
	fmgr_info_set_expr(node->probe.call, function);
	InitFunctionCallInfoData(*node->call, function, 2,
							 exprInputCollation(node->probe.call), NULL, NULL);
}

/* The arguments are worked out on the child's slot, which can be of any kind. */
static void
prepare_arguments(NodeState *node)
{
	PlanState *self = &node->base.scan.ss.ps;

	self->scanopsfixed = false;
	node->filter_expression = ExecInitExpr((Expr *) node->probe.filter, self);
	node->key_expression = ExecInitExpr((Expr *) node->probe.key, self);
	node->filter_varies = contain_var_clause(node->probe.filter);
	Assert(!node->filter_varies || node->probe.kind == BLOOMX_CALL_CONTAINS);
}

static void
prepare_skipping(NodeState *node, const CustomScan *plan, EState *estate)
{
	const Var *column = (Var *) linitial_node(TargetEntry, plan->custom_scan_tlist)->expr;

	node->probe = (BloomxProbe){.kind = BLOOMX_CALL_SKIP,
								.wanted = true,
								.filter = linitial(plan->custom_exprs),
								.key = lsecond(plan->custom_exprs),
								.key_argno = 1};
	bloomx_check_may_skip(exec_rt_fetch(column->varno, estate)->relid,
						  DatumGetObjectId(
							  castNode(Const, node->probe.filter)->constvalue),
						  list_nth_oid(plan->custom_private, BLOOMX_NODE_KEY_IDENTITY));
	node->kind = bloomx_kind_of(node->probe.key);
	node->is_routed =
		exec_rt_fetch(column->varno, estate)->relkind == RELKIND_PARTITIONED_TABLE;
	prepare_arguments(node);
	bloomx_register_batch_node(&node->base);
}

static void
begin_node(CustomScanState *state, EState *estate, int flags)
{
	NodeState *node = (NodeState *) state;
	const CustomScan *plan = (const CustomScan *) state->ss.ps.plan;
	PlanState *child = outerPlanState(state) =
		ExecInitNode(outerPlan(plan), estate, flags);

	choose_columns(node, &plan->scan.plan);
	node->target = plan->custom_private != NIL
					   ? list_nth_oid(plan->custom_private, BLOOMX_NODE_TARGET)
					   : InvalidOid;
	if (plan->custom_exprs == NIL)
		return;
	node->call = palloc0(SizeForFunctionCallInfo(2));
	if (list_length(plan->custom_exprs) > 1)
	{
		prepare_skipping(node, plan, estate);
		return;
	}
	node->may_read_ahead = true;
	if (!bloomx_parse_condition(linitial(plan->custom_exprs), &node->probe))
		elog(ERROR, "the condition of a batch is not a probe");
	if (IsA(child, SeqScanState) || IsA(child, IndexScanState) ||
		IsA(child, IndexOnlyScanState) || IsA(child, BitmapHeapScanState) ||
		IsA(child, TidScanState) || IsA(child, TidRangeScanState) ||
		IsA(child, SampleScanState))
		state->ss.ss_currentRelation = ((ScanState *) child)->ss_currentRelation;
	prepare_call(node);
	prepare_arguments(node);
	bloomx_register_batch_node(&node->base);
}

static void
end_node(CustomScanState *state)
{
	ExecEndNode(outerPlanState(state));
}

/* A child whose parameters have changed starts again by itself. */
static void
rescan_node(CustomScanState *state)
{
	end_scan((NodeState *) state);
	if (outerPlanState(state)->chgParam == NULL)
		ExecReScan(outerPlanState(state));
}

/* As in other nodes, the counts are averages over the loops. */
static void
explain_node(CustomScanState *state, List *ancestors, ExplainState *explain)
{
	const PlanState *self = &state->ss.ps;
	const NodeState *node = (NodeState *) state;

	if (node->call == NULL)
		return;

	List *names = set_deparse_context_plan(explain->deparse_cxt, self->plan, ancestors);
	char *probe =
		deparse_expression(llast(((CustomScan *) self->plan)->custom_exprs), names,
						   explain->verbose || list_length(explain->rtable) > 1, false);

	if (node->probe.kind == BLOOMX_CALL_SKIP)
		ExplainPropertyText("Unique Filter",
							get_rel_name(DatumGetObjectId(
								castNode(Const, node->probe.filter)->constvalue)),
							explain);
	ExplainPropertyText(node->probe.kind == BLOOMX_CALL_SKIP ? "Key" : "Probe", probe,
						explain);
	if (!explain->analyze || self->instrument == NULL || self->instrument->nloops == 0)
		return;
	ExplainPropertyFloat("Batches", NULL,
						 self->instrument->ntuples2 / self->instrument->nloops, 0,
						 explain);
	ExplainPropertyFloat("Rows Removed by Probe", NULL,
						 self->instrument->nfiltered2 / self->instrument->nloops, 0,
						 explain);
}

Node *
bloomx_create_batch_node(CustomScan *plan)
{
	static const CustomExecMethods methods = {.CustomName = BLOOMX_NODE_NAME,
											  .BeginCustomScan = begin_node,
											  .ExecCustomScan = next_row,
											  .EndCustomScan = end_node,
											  .ReScanCustomScan = rescan_node,
											  .ExplainCustomScan = explain_node};
	NodeState *node = (NodeState *) newNode(sizeof(NodeState), T_CustomScanState);

	node->base.scan.methods = &methods;
	return (Node *) node;
}
