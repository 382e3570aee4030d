/*
 * compat.h
 *	  Every difference between the supported server versions, 15 to 19.
 */
#ifndef BLOOMX_COMPAT_H
#define BLOOMX_COMPAT_H

#if PG_VERSION_NUM < 150000
#error "bloomx needs PostgreSQL 15 or later"
#endif

#include "nodes/pg_list.h"

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define bloomx_take_permissions(query, parser)                                           \
	((query)->rteperminfos = (parser)->p_rteperminfos)
#define bloomx_has_rights_for(query, entry)                                               \
	((entry)->perminfoindex == 0 ||                                                       \
	 ExecCheckPermissions(list_make1((                                                    \
							  &(RangeTblEntry){T_RangeTblEntry, .rtekind = RTE_RELATION,  \
											   .relid = (entry)->relid,                   \
											   .relkind = (entry)->relkind,               \
											   .rellockmode = (entry)->rellockmode,       \
											   .perminfoindex = 1})),                     \
						  list_make1(getRTEPermissionInfo((query)->rteperminfos, entry)), \
						  false))
#define bloomx_mark_nullable(var, join) ((var)->varnullingrels = bms_make_singleton(join))
#define bloomx_function_aclcheck(function, role)                                         \
	object_aclcheck(ProcedureRelationId, function, role, ACL_EXECUTE)
#define bloomx_enable_trigger_always(rel, name)                                          \
	EnableDisableTrigger(rel, name, InvalidOid, TRIGGER_FIRES_ALWAYS, false, false,      \
						 ShareRowExclusiveLock)
#else
#define bloomx_take_permissions(query, parser) ((void) 0)
#define bloomx_has_rights_for(query, entry) ExecCheckRTPerms(list_make1(entry), false)
#define bloomx_mark_nullable(var, join) ((void) 0)

/* Before 16 every input error is a hard one. */
#define errsave(context, ...)                                                            \
	do                                                                                   \
	{                                                                                    \
		(void) (context);                                                                \
		ereport(ERROR, __VA_ARGS__);                                                     \
	} while (0)
#define bloomx_function_aclcheck(function, role)                                         \
	pg_proc_aclcheck(function, role, ACL_EXECUTE)
#define object_ownercheck(class, relid, role) pg_class_ownercheck(relid, role)
#define bloomx_enable_trigger_always(rel, name)                                          \
	EnableDisableTriggerNew(rel, name, TRIGGER_FIRES_ALWAYS, false, false,               \
							ShareRowExclusiveLock)
#endif

#if PG_VERSION_NUM >= 170000
#include "storage/dsm_registry.h"
#define bloomx_is_set_expression(subtype) ((subtype) == AT_SetExpression)
#define bloomx_lock_is_held(tag, mode) LockHeldByMe(tag, mode, false)
#define bloomx_process_number() MyProcNumber
#define bloomx_check_snapshot_age(snapshot, rel) ((void) 0)
#else
#include "storage/backendid.h"
#define bloomx_is_set_expression(subtype) false
#define bloomx_lock_is_held(tag, mode) LockHeldByMe(tag, mode)
#define bloomx_process_number() (MyBackendId - 1)
#define bloomx_check_snapshot_age(snapshot, rel)                                         \
	(old_snapshot_threshold >= 0 ? TestForOldSnapshot_impl(snapshot, rel) : (void) 0)

/* The outer loop runs once.  It only declares the state, whose type is another. */
#define bloomx_foreach(type, nth, item, list)                                            \
	for (ForEachState item##__state = {(list), 0}; item##__state.i >= 0;                 \
		 item##__state.i = -1)                                                           \
		for (type item; item##__state.i < list_length(item##__state.l) &&                \
						((item) = (type) nth(item##__state.l, item##__state.i), true);   \
			 item##__state.i++)
#define foreach_ptr(type, item, list)                                                    \
	bloomx_foreach(__typeof__(type) *, list_nth, item, list)
#define foreach_node(type, item, list) foreach_ptr (type, item, list)
#define foreach_oid(item, list) bloomx_foreach(Oid, list_nth_oid, item, list)
#endif

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#define BLOOMX_EXECUTOR_RUN_PARAMETERS                                                   \
	QueryDesc *query, ScanDirection direction, uint64 count
#define BLOOMX_EXECUTOR_RUN_ARGUMENTS query, direction, count
#define bloomx_run_to_end(query) ExecutorRun(query, ForwardScanDirection, 0)
#define BLOOMX_MODULE_MAGIC                                                              \
	PG_MODULE_MAGIC_EXT(.name = "bloomx", .version = BLOOMX_VERSION)
#else
#define BLOOMX_EXECUTOR_RUN_PARAMETERS                                                   \
	QueryDesc *query, ScanDirection direction, uint64 count, bool only_once
#define BLOOMX_EXECUTOR_RUN_ARGUMENTS query, direction, count, only_once
#define bloomx_run_to_end(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#define BLOOMX_MODULE_MAGIC PG_MODULE_MAGIC
#endif

#if PG_VERSION_NUM >= 190000
#define bloomx_index_beginscan(rel, index, snapshot, nkeys)                              \
	index_beginscan(rel, index, snapshot, NULL, nkeys, 0, SO_NONE)
#elif PG_VERSION_NUM >= 180000
#define bloomx_index_beginscan(rel, index, snapshot, nkeys)                              \
	index_beginscan(rel, index, snapshot, NULL, nkeys, 0)
#else
#define bloomx_index_beginscan(rel, index, snapshot, nkeys)                              \
	index_beginscan(rel, index, snapshot, nkeys, 0)
#endif

/* The array iterator takes the elements' layout once from 19 on, and at each step before. */
#if PG_VERSION_NUM >= 190000
#include "catalog/syscache_ids.h"
typedef SysCacheIdentifier BloomxCacheId;

#define bloomx_plan_query(query, text, options, parameters)                              \
	pg_plan_query(query, text, options, parameters, NULL)
#define BLOOMX_PLANNER_PARAMETERS                                                        \
	Query *query, const char *text, int cursor_options, ParamListInfo parameters,        \
		ExplainState *explain
#define BLOOMX_PLANNER_ARGUMENTS query, text, cursor_options, parameters, explain
#define BLOOMX_SEGMENT_INIT_PARAMETERS void *memory, void *arg
#define bloomx_named_segment(name, size, fill)                                           \
	GetNamedDSMSegment(name, size, fill, &(bool){false}, NULL)
#define bloomx_new_tranche(name) LWLockNewTrancheId(name)
#define bloomx_name_tranche(tranche, name) ((void) 0)
#define bloomx_drop_early_aggregation(rel) ((rel)->grouped_rel = NULL)
#define bloomx_initial_cost_nestloop(root, workspace, outer, inner, extra)               \
	initial_cost_nestloop(root, workspace, JOIN_INNER, PGS_NESTLOOP_PLAIN, outer, inner, \
						  extra)
#define bloomx_array_iter_setup(iterator, array, length, by_value, alignment)            \
	array_iter_setup(iterator, array, length, by_value, alignment)
#define bloomx_array_iter_next(iterator, is_null, i, length, by_value, alignment)        \
	array_iter_next(iterator, is_null, i)
#define bloomx_table_beginscan(rel, snapshot)                                            \
	table_beginscan(rel, snapshot, 0, NULL, SO_NONE)
#define bloomx_heap_delete(rel, tid, command, failure)                                   \
	heap_delete(rel, tid, command, 0, InvalidSnapshot, true, failure)

/* Pruning may pin a page of the visibility map, which its caller must release. */
#define bloomx_prune_page(rel, buffer)                                                   \
	do                                                                                   \
	{                                                                                    \
		Buffer map_buffer = InvalidBuffer;                                               \
                                                                                         \
		heap_page_prune_opt(rel, buffer, &map_buffer, false);                            \
		if (BufferIsValid(map_buffer))                                                   \
			ReleaseBuffer(map_buffer);                                                   \
	} while (0)
#define bloomx_xid_is_removable(rel, xid)                                                \
	GlobalVisTestIsRemovableXid(GlobalVisTestFor(rel), xid, true)
#else
typedef int BloomxCacheId;

#define bloomx_plan_query pg_plan_query
#define BLOOMX_PLANNER_PARAMETERS                                                        \
	Query *query, const char *text, int cursor_options, ParamListInfo parameters
#define BLOOMX_PLANNER_ARGUMENTS query, text, cursor_options, parameters
#define BLOOMX_SEGMENT_INIT_PARAMETERS void *memory /* NOLINT: it is no expression */
#if PG_VERSION_NUM >= 170000
#define bloomx_named_segment(name, size, fill)                                           \
	GetNamedDSMSegment(name, size, fill, &(bool){false})
#endif
#define bloomx_new_tranche(name) LWLockNewTrancheId()
#define bloomx_name_tranche(tranche, name) LWLockRegisterTranche(tranche, name)
#define bloomx_drop_early_aggregation(rel) ((void) 0)
#define bloomx_initial_cost_nestloop(root, workspace, outer, inner, extra)               \
	initial_cost_nestloop(root, workspace, JOIN_INNER, outer, inner, extra)
#define bloomx_array_iter_setup(iterator, array, length, by_value, alignment)            \
	array_iter_setup(iterator, array)
#define bloomx_array_iter_next(iterator, is_null, i, length, by_value, alignment)        \
	array_iter_next(iterator, is_null, i, length, by_value, alignment)
#define bloomx_table_beginscan(rel, snapshot) table_beginscan(rel, snapshot, 0, NULL)
#define bloomx_heap_delete(rel, tid, command, failure)                                   \
	heap_delete(rel, tid, command, InvalidSnapshot, true, failure, false)
#define bloomx_prune_page(rel, buffer) heap_page_prune_opt(rel, buffer)
#define bloomx_xid_is_removable(rel, xid)                                                \
	GlobalVisTestIsRemovableXid(GlobalVisTestFor(rel), xid)
#endif

#endif
