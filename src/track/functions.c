/*
 * functions.c
 *	  bloom_track, bloom_track_concurrently, bloom_rebuild and bloom_untrack.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "table/create.h"
#include "table/rights.h"
#include "track/install.h"
#include "track/key.h"
#include "track/parse.h"
#include "track/refill.h"
#include "track/state.h"
#include "track/trackable.h"

static void
append_word(StringInfo words, const char *word)
{
	appendStringInfo(words, "%s%s", words->len > 0 ? "_" : "", word);
}

/* The words are the key's columns, each after the function that a field calls on it. */
static char *
choose_filter_name(Relation source, List *fields)
{
	bool has_expression = false;
	StringInfoData words;
	ListCell *cell, *column;

	initStringInfo(&words);
	foreach (cell, fields)
	{
		const FuncExpr *call = lfirst(cell);

		has_expression |= !IsA(call, Var);
		if (IsA(call, FuncExpr) && call->funcformat == COERCE_EXPLICIT_CALL)
			append_word(&words, get_func_name(call->funcid));
		foreach (column, list_concat_unique(NIL, pull_var_clause(lfirst(cell), 0)))
			append_word(&words, get_attname(RelationGetRelid(source),
											lfirst_node(Var, column)->varattno, false));
	}

	/* Different expressions can have the same words. */
	if (has_expression)
		return ChooseRelationName(RelationGetRelationName(source), words.data, "bloom",
								  RelationGetNamespace(source), false);

	char *name = makeObjectName(RelationGetRelationName(source), words.data, "bloom");

	if (OidIsValid(get_relname_relid(name, RelationGetNamespace(source))))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("relation \"%s\" already exists", name),
				errhint(
					"If it tracks these columns, bloom_rebuild() refills it. Otherwise drop or rename it."));
	return name;
}

/* A filter tells of every row, so default privileges must not open it to anyone. */
static void
revoke_default_privileges(Oid filter)
{
	HeapTuple row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(filter));
	bool has_none;
	Datum privileges = SysCacheGetAttr(RELOID, row, Anum_pg_class_relacl, &has_none);
	Oid *roles;

	if (has_none)
		return;
	bloomx_run_ddl("REVOKE ALL ON %s FROM PUBLIC", bloomx_qualified_name(filter));
	for (int i = aclmembers(DatumGetAclP(privileges), &roles) - 1; i >= 0; i--)
		if (roles[i] != GetUserId())
			bloomx_run_ddl("REVOKE ALL ON %s FROM %s CASCADE",
						   bloomx_qualified_name(filter),
						   quote_identifier(GetUserNameFromId(roles[i], false)));
}

/* The table, key and p that bloom_track()'s arguments give.  Locks the table. */
static BloomxTracker
read_definition(FunctionCallInfo fcinfo, const char *command)
{
	bloomx_require_argument(fcinfo, 0, "source");
	bloomx_require_argument(fcinfo, 1, "key_columns");
	bloomx_require_argument(fcinfo, 2, "p");

	BloomxTracker definition = {.table = PG_GETARG_OID(0), .p = PG_GETARG_FLOAT8(2)};

	bloomx_check_p(definition.p);
	bloomx_check_owner(definition.table);
	PreventCommandIfReadOnly(command);

	/* CREATE TRIGGER's lock.  It waits for writers, and keeps them out until we commit. */
	Relation source = relation_open(definition.table, ShareRowExclusiveLock);

	bloomx_check_trackable(definition.table);
	definition.key =
		bloomx_key_of_fields(bloomx_parse_fields(source,
												 TextDatumGetCString(PG_GETARG_DATUM(1))),
							 get_func_namespace(fcinfo->flinfo->fn_oid));
	relation_close(source, NoLock);
	return definition;
}

/* The table's own tracker with that key and p, or NULL. */
static const BloomxTracker *
find_equal_tracker(const BloomxTracker *definition)
{
	char *key = bloomx_describe_key(definition->table, definition->key);
	ListCell *cell;

	foreach (cell, bloomx_trackers_on(definition->table))
	{
		const BloomxTracker *tracker = lfirst(cell);

		if (!tracker->is_inherited && tracker->key && tracker->p == definition->p &&
			strcmp(bloomx_describe_key(tracker->table, tracker->key), key) == 0)
			return tracker;
	}
	return NULL;
}

/* Creates the filter table, without rows, and the triggers. */
static BloomxTracker *
create_tracker(BloomxTracker *definition, Oid extension_schema)
{
	Relation source = relation_open(definition->table, NoLock);
	BloomxLayout layout = bloomx_tracked_layout(definition, 0);

	/* An unlogged source is empty after a crash, and so must its filter be. */
	definition->filter =
		bloomx_create_relation(extension_schema, RelationGetNamespace(source),
							   choose_filter_name(source,
												  bloomx_fields_of(definition->key)),
							   source->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED,
							   &layout);
	relation_close(source, NoLock);
	revoke_default_privileges(definition->filter);
	return bloomx_install(definition);
}

PG_FUNCTION_INFO_V1(bloomx_sql_track);
Datum
bloomx_sql_track(PG_FUNCTION_ARGS)
{
	BloomxTracker definition = read_definition(fcinfo, "bloom_track()");
	const BloomxTracker *earlier = find_equal_tracker(&definition);

	if (earlier)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("filter table \"%s\" already tracks that key",
					   get_rel_name(earlier->filter)),
				errhint("bloom_rebuild() refills it."));

	BloomxTracker *tracker =
		create_tracker(&definition, get_func_namespace(fcinfo->flinfo->fn_oid));
	BloomxLayout layout = bloomx_refill(tracker, BLOOMX_FIT_SOURCE);

	bloomx_store_definition(tracker->filter, &layout);
	PG_RETURN_OID(tracker->filter);
}

/* Locks the filter's source.  The user must own both. */
static BloomxTracker *
tracker_of(Oid filter, LOCKMODE lock)
{
	bloomx_check_owner(filter);

	Oid source = bloomx_source_of(filter);

	if (OidIsValid(source))
	{
		bloomx_check_owner(source);
		LockRelationOid(source, lock);

		BloomxTracker *tracker = bloomx_tracker_for(source, filter);

		if (tracker && tracker->key && !bloomx_is_owners_tracker(tracker))
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("filter table \"%s\" does not belong to the owner of \"%s\"",
						   get_rel_name(filter), get_rel_name(source)),
					errhint(
						"If that owner has set the tracking up, give it the filter table. Otherwise drop the filter table."));
		if (tracker)
			return tracker;
	}
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("\"%s\" does not track a table", get_rel_name(filter)),
			errhint(
				"Name a filter table made by bloom_track(); the view bloom_tables lists them."));
}

static void
require_key(const BloomxTracker *tracker)
{
	if (tracker->key == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(tracker->has_rival
						   ? "more than one trigger names the key of \"%s\""
						   : "the trigger that names the key of \"%s\" has been dropped",
					   get_rel_name(tracker->filter)),
				errhint("Drop the filter table, and call bloom_track() again."));
}

/* Mends the triggers first, so that this one call ends every refusal. */
static void
rebuild(Oid filter)
{
	BloomxTracker *tracker = tracker_of(filter, AccessShareLock);

	bloomx_check_trackable(tracker->table);
	require_key(tracker);
	if (!bloomx_is_installed(tracker) &&
		bloomx_can_install(bloomx_extension_schema(tracker->filter)))
		tracker = bloomx_reinstall(tracker);
	bloomx_enable_tracker(tracker->table, tracker->filter, BLOOMX_ENABLE_ALL);
	bloomx_enable_helpers(tracker->table, BLOOMX_ENABLE_ALL);
	bloomx_enable_helpers(tracker->filter, BLOOMX_ENABLE_ALL);
	bloomx_refill(tracker, BLOOMX_FIT_SOURCE);
}

PG_FUNCTION_INFO_V1(bloomx_sql_rebuild);
Datum
bloomx_sql_rebuild(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("bloom_rebuild()");
	bloomx_require_argument(fcinfo, 0, "filter");
	rebuild(PG_GETARG_OID(0));
	PG_RETURN_VOID();
}

/* The filter gets empty segments, or else the first writer would fill it while others
 * wait. */
static Oid
begin_tracking(BloomxTracker *definition, Oid extension_schema)
{
	const BloomxTracker *tracker = create_tracker(definition, extension_schema);
	BloomxLayout layout = bloomx_tracked_layout(tracker, 0);
	BloomxTable filter;

	bloomx_table_open(&filter, tracker->filter, RowExclusiveLock);
	bloomx_write_blank(bloomx_handle(tracker->filter), &filter, &layout);
	bloomx_table_close(&filter);
	return tracker->filter;
}

/*
 * Commits a stale tracker, and rebuilds it in a second transaction.  Given the arguments
 * of one that was interrupted, it finishes that.
 */
PG_FUNCTION_INFO_V1(bloomx_sql_track_concurrently);
Datum
bloomx_sql_track_concurrently(PG_FUNCTION_ARGS)
{
	if (castNode(CallContext, fcinfo->context)->atomic)
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg(
					"bloom_track_concurrently() cannot run inside a transaction block"),
				errhint("Call it by itself, or use bloom_track()."));

	BloomxTracker definition = read_definition(fcinfo, "bloom_track_concurrently()");
	const BloomxTracker *earlier = find_equal_tracker(&definition);

	if (earlier && !bloomx_is_stale(earlier->filter))
	{
		ereport(NOTICE, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("filter table \"%s\" already tracks that key, skipping",
					   get_rel_name(earlier->filter)));
		PG_RETURN_VOID();
	}

	Oid filter =
		earlier ? earlier->filter
				: begin_tracking(&definition, get_func_namespace(fcinfo->flinfo->fn_oid));

	SPI_connect_ext(SPI_OPT_NONATOMIC);
	SPI_commit();
	SPI_finish();

	/* At a higher level, any writer's commit would be a serialization failure here. */
	SetConfigOption("transaction_isolation", "read committed", PGC_USERSET,
					PGC_S_SESSION);
	EnsurePortalSnapshotExists();
	rebuild(filter);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bloomx_sql_untrack);
Datum
bloomx_sql_untrack(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("bloom_untrack()");

	bloomx_require_argument(fcinfo, 0, "filter");

	BloomxTracker *tracker = tracker_of(PG_GETARG_OID(0), AccessExclusiveLock);

	/* Untracked, a stale filter would answer again, without the keys that it missed. */
	if (bloomx_is_stale(tracker->filter))
	{
		require_key(tracker);
		bloomx_enable_tracker(tracker->table, tracker->filter, BLOOMX_ENABLE_ALL);
		bloomx_catch_up(tracker->table, tracker->filter, BLOOMX_TRUST_UPGRADED);
	}
	bloomx_uninstall(tracker);

	/* Other extensions copy a table's triggers to tables of their own. */
	for (Oid other; OidIsValid(other = bloomx_source_of(tracker->filter));)
		bloomx_uninstall(bloomx_tracker_for(other, tracker->filter));
	PG_RETURN_VOID();
}
