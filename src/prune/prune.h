/*
 * prune.h
 *	  Running a query by a tracked key on just the partitions that have it.
 *
 * The README says how, and why the result is that of the query as written.
 */
#ifndef BLOOMX_PRUNE_PRUNE_H
#define BLOOMX_PRUNE_PRUNE_H

#include "nodes/params.h"
#include "nodes/parsenodes.h"
#include "nodes/plannodes.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

/* A query whose every row of one table has one of a few keys. */
typedef struct BloomxKeyedQuery
{
	Query *query; /* rewritten, and never changed */
	int level;    /* the place in bloomx_queries_in() of the one that has the table */
	Index table;  /* in the range table of that one */
	Oid source;   /* the same table */
	Oid filter;
	uint32 key_identity; /* of the filter, when the query was read */

	/* For each field of the key, an expression that gives its value or an array of them. */
	List *values;
	bool is_composite; /* so that the key is bloom_key() of those */
} BloomxKeyedQuery;

/* One execution of such a query, under the active snapshot. */
typedef struct BloomxExecution
{
	const char *text;
	int cursor_options;
	ParamListInfo parameters;

	/*
	 * It is a statement of the client, which never fails for the filter's sake, and which
	 * takes a new snapshot once it has its locks.  Otherwise it is bloom_find.
	 */
	bool is_for_client;
	uint64 statement; /* by which its plan as written is kept, or 0 */
	bool is_pruned;   /* the outcome */
} BloomxExecution;

/* statement_tables.c */
extern List *bloomx_queries_in(Query *statement);
extern bool bloomx_may_use_tables(Query *statement);
extern uint32 bloomx_hash_of_columns(Query *statement);

/* key_values.c */
extern List *bloomx_key_values(Node *key, Index table, List *conjuncts);

/* keyed_query.c */
extern bool bloomx_find_keyed_table(Query *query, int min_partitions,
									BloomxKeyedQuery *keyed);

/* locate.c */
typedef struct BloomxLocation
{
	bool is_known;
	List *tables;      /* that have the keys, by OID */
	uint64 generation; /* of the filter's description */
} BloomxLocation;

extern void bloomx_replace_active_snapshot(Snapshot snapshot);
extern BloomxLocation bloomx_locate_keys(const BloomxKeyedQuery *keyed,
										 const BloomxExecution *execution);

/* bounds.c */
extern bool bloomx_can_prune(Relation source);
extern Node *bloomx_bounds_of(const Query *query, Index table, List *partitions);

/* kept_plans.c */
extern PlannedStmt *bloomx_plan_as_written(const BloomxKeyedQuery *keyed,
										   const BloomxExecution *execution);

/* pruned_plan.c */
extern PlannedStmt *bloomx_plan_for_real(Query *query, const BloomxExecution *execution);
extern PlannedStmt *bloomx_plan_keyed_query(const BloomxKeyedQuery *keyed,
											BloomxExecution *execution);

/* placeholder.c */
extern void bloomx_prune_init(void);

#endif
