/*
 * kept_plans.c
 *	  Plans of prepared statements as they were written, in the server's plan cache.
 *
 * The statement's own entry there holds its placeholder.  So a second entry is made from
 * the rewritten query.  The cache cannot analyze that one again.  Once it is invalidated it
 * turns into an empty SELECT, and is then made anew from the placeholder's query.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "utils/memutils.h"
#include "utils/plancache.h"

#include "prune/prune.h"

#define KEPT_PLANS 16

static struct
{
	uint64 statement;
	CachedPlanSource *source;
} kept[KEPT_PLANS];

static CachedPlanSource *
make_source(Query *query, const BloomxExecution *execution)
{
	RawStmt *nothing = makeNode(RawStmt);

	nothing->stmt = (Node *) makeNode(SelectStmt);

	CachedPlanSource *source = CreateCachedPlan(nothing, execution->text, CMDTAG_SELECT);

	CompleteCachedPlan(source, list_make1(query), NULL, NULL, 0, NULL, NULL,
					   execution->cursor_options, false);
	SaveCachedPlan(source);
	return source;
}

static void
release_plan(void *plan)
{
	ReleaseCachedPlan(plan, NULL);
}

/*
 * NULL if the source has been invalidated.  The plan lasts as long as the current memory
 * context.
 */
static PlannedStmt *
plan_from(CachedPlanSource *source, ParamListInfo parameters)
{
	MemoryContextCallback *on_reset = palloc(sizeof(MemoryContextCallback));
	CachedPlan *plan = GetCachedPlan(source, parameters, NULL, NULL);
	PlannedStmt *statement = linitial(plan->stmt_list);

	*on_reset = (MemoryContextCallback){.func = release_plan, .arg = plan};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, on_reset);
	return source->relationOids != NIL ? statement : NULL;
}

/* The plan has its locks.  It lasts as long as the current memory context. */
PlannedStmt *
bloomx_plan_as_written(const BloomxKeyedQuery *keyed, const BloomxExecution *execution)
{
	int place = (int) (execution->statement % KEPT_PLANS);
	CachedPlanSource *source = kept[place].source;
	bool is_again = kept[place].statement == execution->statement;
	PlannedStmt *plan = NULL;

	if (execution->statement == 0)
		return bloomx_plan_for_real(copyObjectImpl(keyed->query), execution);

	/* A statement that is planned only once gains nothing from the cache. */
	kept[place].statement = execution->statement;
	if (is_again && source == NULL)
		source = kept[place].source = make_source(keyed->query, execution);
	if (is_again)
		plan = plan_from(source, execution->parameters);
	if (plan == NULL && source)
	{
		kept[place].source = NULL;
		DropCachedPlan(source);
	}
	return plan ? plan : bloomx_plan_for_real(copyObjectImpl(keyed->query), execution);
}
