/*
 * level.c
 *	  The planner's notes on the queries of a statement that claims keys.
 */
#include "postgres.h"

#include "plan/conditions.h"

/* Each lasts as long as the memory of its PlannerInfo, whose address is thus not reused. */
static dlist_head levels = DLIST_STATIC_INIT(levels);

static BloomxLevel *
search(const PlannerInfo *root, const PlannerGlobal *statement)
{
	dlist_iter place;

	dlist_foreach (place, &levels)
	{
		BloomxLevel *level = dlist_container(BloomxLevel, link.node, place.cur);

		if (level->root == root || level->root->glob == statement)
			return level;
	}
	return NULL;
}

/* NULL if nothing has been noted about the query. */
BloomxLevel *
bloomx_find_level(const PlannerInfo *root)
{
	return search(root, NULL);
}

/* NULL unless some query of the statement has a claim. */
BloomxLevel *
bloomx_any_level(const PlannerGlobal *statement)
{
	return search(NULL, statement);
}

BloomxLevel *
bloomx_level(PlannerInfo *root, Oid function)
{
	BloomxLevel *level = bloomx_find_level(root);

	if (level)
		return level;
	level = MemoryContextAlloc(GetMemoryChunkContext(root), sizeof(BloomxLevel));
	*level = (BloomxLevel){.root = root, .function = function};
	bloomx_link(&levels, &level->link, GetMemoryChunkContext(root));
	return level;
}

BloomxLevel *
bloomx_level_of_subplan(const PlannerInfo *root, int plan_id)
{
	return bloomx_find_level(list_nth(root->glob->subroots, plan_id - 1));
}
