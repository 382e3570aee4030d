/*
 * estimates.c
 *	  What the planner is told about probes.
 *
 * A filter is taken to have half of the keys that it is asked about, and several filters to
 * share them out.
 */
#include "postgres.h"

#include "access/table.h"
#include "optimizer/optimizer.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

#include "plan/calls.h"

/* Nothing tells how much of a batch is new, and half is never far out. */
#define SHARE_OF_KNOWN_KEYS 0.5

static double
filters_in(PlannerInfo *root, Node *filter, int only_rel)
{
	Relids tables = pull_varnos(root, filter);
	double filters = 1;

	for (int i = -1; (i = bms_next_member(tables, i)) >= 0;)
		if ((only_rel == 0 || only_rel == i) && i < root->simple_rel_array_size &&
			root->simple_rel_array[i])
			filters *= Max(root->simple_rel_array[i]->tuples, 1);
	return filters;
}

/*
 * Several filters are taken to share the keys out, as those of partitions do.  If
 * `only_rel` is not 0, the columns of other tables count as constants.
 */
Selectivity
bloomx_selectivity(PlannerInfo *root, Oid function, List *arguments, int only_rel)
{
	BloomxProbe probe;

	if (!bloomx_parse_call(function, arguments, &probe))
		return SHARE_OF_KNOWN_KEYS;
	return Max(SHARE_OF_KNOWN_KEYS / filters_in(root, probe.filter, only_rel),
			   DEFAULT_EQ_SEL);
}

static Datum
operator_selectivity(FunctionCallInfo fcinfo, int only_rel)
{
	PG_RETURN_FLOAT8(bloomx_selectivity((PlannerInfo *) PG_GETARG_POINTER(0),
										get_opcode(PG_GETARG_OID(1)),
										(List *) PG_GETARG_POINTER(2), only_rel));
}

PG_FUNCTION_INFO_V1(bloomx_probe_sel);
Datum
bloomx_probe_sel(PG_FUNCTION_ARGS)
{
	return operator_selectivity(fcinfo, PG_GETARG_INT32(3));
}

PG_FUNCTION_INFO_V1(bloomx_probe_joinsel);
Datum
bloomx_probe_joinsel(PG_FUNCTION_ARGS)
{
	return operator_selectivity(fcinfo, 0);
}

static bool
gives_filter_to_join(const RelOptInfo *rel)
{
	foreach_node (RestrictInfo, condition, rel->joininfo)
	{
		BloomxProbe probe;

		if (bloomx_parse_condition((Node *) condition->clause, &probe) &&
			IsA(probe.filter, Var) && ((Var *) probe.filter)->varno == (int) rel->relid)
			return true;
	}
	return false;
}

/*
 * Autovacuum never analyzes a table of one filter, and the planner then takes it for
 * more than a thousand.  A join with it would seem to be worth compiling.  So such a
 * table is taken to have one row, if it has one page.  Call once it has its paths.
 */
void
bloomx_estimate_filter_rows(RelOptInfo *rel, const RangeTblEntry *entry)
{
	if (entry->relkind != RELKIND_RELATION || entry->inh ||
		rel->reloptkind != RELOPT_BASEREL || !gives_filter_to_join(rel))
		return;

	Relation table = table_open(entry->relid, NoLock);

	if (table->rd_rel->reltuples < 0 && RelationGetNumberOfBlocks(table) == 1)
	{
		rel->tuples = rel->rows = 1;
		foreach_ptr (Path, path, rel->pathlist)
			path->rows = Min(path->rows, rel->rows);
	}
	table_close(table, NoLock);
}
