/*
 * placeholder.c
 *	  The plan that stands for a query by a tracked key, until it is executed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/prepare.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "prune/prune.h"
#include "xact/handle.h"

/* The members of the node's custom_private.  The last is a list of OIDs. */
enum
{
	KEPT_QUERY,
	KEPT_VALUES,
	KEPT_NUMBERS
};

enum
{
	NUMBER_LEVEL,
	NUMBER_TABLE,
	NUMBER_FILTER,
	NUMBER_IS_COMPOSITE,
	NUMBER_CURSOR_OPTIONS,
	NUMBER_STATEMENT,
	NUMBER_COLUMNS,
	NUMBER_KEY_IDENTITY
};

static bool enable_pruning = true;

/*
 * With so many, a generic plan that visits them all takes about as long as planning for
 * one.
 */
static int min_partitions = 8;

static planner_hook_type previous_planner;
static ExecutorStart_hook_type previous_start;

static Node *
refuse_to_run(CustomScan *plan)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("a query that bloomx was to prune has been started without it"),
			errdetail("Another extension has not passed the start of the executor on."),
			errhint(
				"Load bloomx after that extension, or set bloomx.enable_pruning to off."));
}

static const CustomScanMethods methods = {.CustomName = "BloomPrune",
										  .CreateCustomScanState = refuse_to_run};

/*
 * The text of the prepared statement that the active portal is executing or explaining,
 * or NULL.
 */
static const char *
prepared_text(void)
{
	const Node *command =
		ActivePortal && ActivePortal->stmts != NIL
			? linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt
			: NULL;

	if (command && IsA(command, ExplainStmt))
		command = castNode(Query, ((const ExplainStmt *) command)->query)->utilityStmt;

	const PreparedStatement *prepared =
		command && IsA(command, ExecuteStmt)
			? FetchPreparedStatement(((const ExecuteStmt *) command)->name, false)
			: NULL;

	return prepared ? prepared->plansource->query_string : NULL;
}

static bool
is_being_explained(const char *text)
{
	const Node *command =
		ActivePortal && ActivePortal->sourceText == text && ActivePortal->stmts != NIL
			? linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt
			: NULL;

	return command && IsA(command, ExplainStmt) &&
		   castNode(Query, ((const ExplainStmt *) command)->query)->utilityStmt == NULL;
}

/* Will each execution have a snapshot of its own, and go forward only, as no cursor does? */
static bool
is_client_statement(const char *text, int cursor_options)
{
	return MyBackendType == B_BACKEND && text &&
		   (cursor_options & ~(CURSOR_OPT_PARALLEL_OK | CURSOR_OPT_GENERIC_PLAN |
							   CURSOR_OPT_CUSTOM_PLAN)) == 0 &&
		   (ActivePortal ? is_being_explained(text) || text == prepared_text()
						 : text == debug_query_string);
}

/* The server describes the result by these, before the statement is executed. */
static List *
describe_result(const Query *query)
{
	List *columns = NIL;

	foreach_node (TargetEntry, column,
				  query->commandType == CMD_SELECT ? query->targetList
												   : query->returningList)
	{
		TargetEntry *copy = flatCopyTargetEntry(column);
		const Node *value = (Node *) column->expr;

		copy->expr = (Expr *) makeNullConst(exprType(value), exprTypmod(value),
											exprCollation(value));
		columns = lappend(columns, copy);
	}
	return columns;
}

static PlannedStmt *
make_placeholder(const BloomxKeyedQuery *keyed, int cursor_options)
{
	static int statements;
	const Query *query = keyed->query;
	PlannedStmt *statement = makeNode(PlannedStmt);
	CustomScan *node = makeNode(CustomScan);

	statements = statements % PG_INT32_MAX + 1;
	node->methods = &methods;
	node->scan.plan.targetlist = describe_result(query);
	node->custom_private =
		list_make3(keyed->query, keyed->values,
				   list_concat(list_make5_oid(keyed->level, keyed->table, keyed->filter,
											  keyed->is_composite, cursor_options),
							   list_make3_oid(statements,
											  bloomx_hash_of_columns(keyed->query),
											  keyed->key_identity)));
	statement->commandType = query->commandType;
	statement->queryId = query->queryId;
	statement->hasReturning = query->returningList != NIL;
	statement->hasModifyingCTE = query->hasModifyingCTE;
	statement->canSetTag = query->canSetTag;
	statement->planTree = &node->scan.plan;
	statement->relationOids = list_make2_oid(keyed->source, keyed->filter);
	statement->stmt_location = query->stmt_location;
	statement->stmt_len = query->stmt_len;
	return statement;
}

static PlannedStmt *
plan_statement(BLOOMX_PLANNER_PARAMETERS)
{
	BloomxKeyedQuery keyed;

	if (enable_pruning && is_client_statement(text, cursor_options) &&
		bloomx_find_keyed_table(query, min_partitions, &keyed))
		return make_placeholder(&keyed, cursor_options);
	return (previous_planner ? previous_planner
							 : standard_planner)(BLOOMX_PLANNER_ARGUMENTS);
}

/* Gives the QueryDesc the real plan, and the snapshot that this is to run under. */
static void
replace_placeholder(QueryDesc *run, List *kept, int flags)
{
	const List *numbers = list_nth(kept, KEPT_NUMBERS);
	BloomxKeyedQuery keyed = {.query = list_nth(kept, KEPT_QUERY),
							  .table = list_nth_oid(numbers, NUMBER_TABLE),
							  .level = (int) list_nth_oid(numbers, NUMBER_LEVEL),
							  .filter = list_nth_oid(numbers, NUMBER_FILTER),
							  .key_identity = list_nth_oid(numbers, NUMBER_KEY_IDENTITY),
							  .values = list_nth(kept, KEPT_VALUES),
							  .is_composite = list_nth_oid(numbers, NUMBER_IS_COMPOSITE)};
	BloomxExecution execution = {.text = run->sourceText,
								 .cursor_options =
									 (int) list_nth_oid(numbers, NUMBER_CURSOR_OPTIONS),
								 .parameters = run->params,
								 .is_for_client = true,
								 .statement = list_nth_oid(numbers, NUMBER_STATEMENT)};
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(run));

	/* Our locks keep others out, but the client can run commands between Bind and Execute. */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
		bloomx_hash_of_columns(keyed.query) != list_nth_oid(numbers, NUMBER_COLUMNS))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg(
					"the columns of a table have changed since the statement was bound"),
				errhint("Bind the statement again."));
	if (IsInParallelMode() || !ActiveSnapshotSet() ||
		run->snapshot != GetActiveSnapshot() || !bloomx_may_use_tables(keyed.query))
		run->plannedstmt = bloomx_plan_as_written(&keyed, &execution);
	else
	{
		run->plannedstmt = bloomx_plan_keyed_query(&keyed, &execution);

		Snapshot first = run->snapshot;

		run->snapshot = RegisterSnapshot(GetActiveSnapshot());
		UnregisterSnapshot(first);
	}
	MemoryContextSwitchTo(caller);
	if (!(flags & EXEC_FLAG_EXPLAIN_ONLY))
		bloomx_handle(keyed.filter)
			->counts[execution.is_pruned ? BLOOMX_COUNT_PRUNED : BLOOMX_COUNT_FALLBACKS]++;
}

static void
start_executor(QueryDesc *run, int flags)
{
	const CustomScan *top = (CustomScan *) run->plannedstmt->planTree;

	if (IsA(top, CustomScan) && top->methods == &methods)
		replace_placeholder(run, top->custom_private, flags);
	(previous_start ? previous_start : standard_ExecutorStart)(run, flags);
}

/*
 * As with the server's own settings, prepared statements do not notice a change by
 * themselves.
 */
static void
replan_if_switched(bool value, void *extra)
{
	if (value != enable_pruning && bloomx_is_preloaded)
		ResetPlanCache();
}

void
bloomx_prune_init(void)
{
	DefineCustomBoolVariable("bloomx.enable_pruning",
							 "Lets a query by a tracked key visit only the partitions that have the key.",
							 "This needs bloomx to be preloaded.", &enable_pruning,
							 enable_pruning, PGC_USERSET, GUC_EXPLAIN, NULL,
							 replan_if_switched, NULL);
	DefineCustomIntVariable("bloomx.min_partitions_to_prune",
							"Sets the number of partitions from which queries by a tracked key are pruned.",
							NULL, &min_partitions, min_partitions, 1, INT_MAX,
							PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	if (!bloomx_is_preloaded)
		return;
	RegisterCustomScanMethods(&methods);
	previous_planner = planner_hook;
	planner_hook = plan_statement;
	previous_start = ExecutorStart_hook;
	ExecutorStart_hook = start_executor;
}
