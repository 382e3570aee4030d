/*
 * functions.c
 *	  bloom_track, bloom_rebuild and bloom_untrack.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "table/create.h"
#include "table/rights.h"
#include "track/install.h"
#include "track/key.h"
#include "track/refill.h"
#include "track/state.h"
#include "track/trackable.h"

static char *
choose_filter_name(Relation source, List *fields)
{
	StringInfoData words;
	ListCell *cell;

	initStringInfo(&words);
	foreach (cell, fields)
		appendStringInfo(&words, "%s%s", words.len > 0 ? "_" : "",
						 get_attname(RelationGetRelid(source),
									 lfirst_node(Var, cell)->varattno, false));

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

/* Creates the filter table and the triggers for bloom_track()'s arguments. */
static BloomxTracker *
create_tracker(FunctionCallInfo fcinfo)
{
	bloomx_require_argument(fcinfo, 0, "source");
	bloomx_require_argument(fcinfo, 1, "key_columns");
	bloomx_require_argument(fcinfo, 2, "p");

	Oid extension_schema = get_func_namespace(fcinfo->flinfo->fn_oid);
	BloomxTracker definition = {.table = PG_GETARG_OID(0), .p = PG_GETARG_FLOAT8(2)};

	bloomx_check_p(definition.p);
	bloomx_check_owner(definition.table);
	PreventCommandIfReadOnly("bloom_track()");

	/* CREATE TRIGGER's lock.  It waits for writers, and keeps them out until we commit. */
	Relation source = relation_open(definition.table, ShareRowExclusiveLock);

	bloomx_check_trackable(definition.table);

	List *fields = bloomx_parse_fields(source, TextDatumGetCString(PG_GETARG_DATUM(1)));

	definition.key = bloomx_key_of_fields(fields, extension_schema);

	/* An unlogged source is empty after a crash, and so must its filter be. */
	BloomxLayout layout = bloomx_tracked_layout(&definition, 0);

	definition.filter =
		bloomx_create_relation(extension_schema, RelationGetNamespace(source),
							   choose_filter_name(source, fields),
							   source->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED,
							   &layout);
	relation_close(source, NoLock);
	revoke_default_privileges(definition.filter);
	return bloomx_install(&definition);
}

PG_FUNCTION_INFO_V1(bloomx_sql_track);
Datum
bloomx_sql_track(PG_FUNCTION_ARGS)
{
	BloomxTracker *tracker = create_tracker(fcinfo);
	BloomxLayout layout = bloomx_refill(tracker, BLOOMX_FIT_SOURCE);

	bloomx_store_definition(tracker->filter, &layout);
	PG_RETURN_OID(tracker->filter);
}

/* Locks the source of the function's filter argument.  The user must own both. */
static BloomxTracker *
tracker_argument(FunctionCallInfo fcinfo, LOCKMODE lock)
{
	Oid filter = PG_GETARG_OID(0);

	bloomx_require_argument(fcinfo, 0, "filter");
	bloomx_check_owner(filter);

	Oid source = bloomx_source_of(filter);

	if (OidIsValid(source))
	{
		bloomx_check_owner(source);
		LockRelationOid(source, lock);

		BloomxTracker *tracker = bloomx_tracker_for(source, filter);

		if (tracker)
			return tracker;
	}
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("\"%s\" does not track a table", get_rel_name(filter)),
			errhint(
				"Name a filter table made by bloom_track(); the view bloom_tables lists them."));
}

/* Mends the triggers first, so that this one call ends every refusal. */
PG_FUNCTION_INFO_V1(bloomx_sql_rebuild);
Datum
bloomx_sql_rebuild(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("bloom_rebuild()");

	BloomxTracker *tracker = tracker_argument(fcinfo, AccessShareLock);

	bloomx_check_trackable(tracker->table);
	if (tracker->key == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the trigger that names the key of \"%s\" has been dropped",
					   get_rel_name(tracker->filter)),
				errhint("Drop the filter table, and call bloom_track() again."));
	if (!bloomx_is_installed(tracker) &&
		bloomx_can_install(bloomx_extension_schema(tracker->filter)))
		tracker = bloomx_reinstall(tracker);
	bloomx_enable_tracker(tracker->table, tracker->filter, BLOOMX_ENABLE_ALL);
	bloomx_enable_helpers(tracker->table, BLOOMX_ENABLE_ALL);
	bloomx_enable_helpers(tracker->filter, BLOOMX_ENABLE_ALL);
	bloomx_refill(tracker, BLOOMX_FIT_SOURCE);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bloomx_sql_untrack);
Datum
bloomx_sql_untrack(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("bloom_untrack()");

	BloomxTracker *tracker = tracker_argument(fcinfo, AccessExclusiveLock);
	BloomxTable filter;

	/* Untracked, a stale filter would answer again, without the keys that it missed. */
	bloomx_table_open(&filter, tracker->filter, AccessShareLock);
	if (tracker->key && bloomx_why_stale(&filter))
	{
		bloomx_enable_tracker(tracker->table, tracker->filter, BLOOMX_ENABLE_ALL);
		bloomx_catch_up(tracker->table, tracker->filter, BLOOMX_TRUST_UPGRADED);
	}
	bloomx_table_close(&filter);
	bloomx_uninstall(tracker);

	/* Other extensions copy a table's triggers to tables of their own. */
	for (Oid other; OidIsValid(other = bloomx_source_of(tracker->filter));)
		bloomx_uninstall(bloomx_tracker_for(other, tracker->filter));
	PG_RETURN_VOID();
}
