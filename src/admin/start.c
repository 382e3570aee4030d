/*
 * start.c
 *	  bloom_track, bloom_track_concurrently, bloom_unique and bloom_create_table.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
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
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "admin/admin.h"
#include "xact/handle.h"

/* The arguments of bloom_track.  bloom_unique lacks p and keep_deleted. */
enum
{
	ARG_SOURCE,
	ARG_KEY_COLUMNS,
	ARG_P,
	ARG_KEEP_DELETED,
	TRACK_ARGUMENTS = 6
};

#define ARG_NAME (PG_NARGS() - 2)
#define ARG_IF_NOT_EXISTS (PG_NARGS() - 1)

/* What a call asks for, and what is there already. */
typedef struct Request
{
	BloomxTracker definition; /* its filter is invalid unless one is to be taken over */
	bool is_unique;
	Oid extension_schema;
	Oid schema;
	char *name;
	const BloomxTracker *earlier; /* that does the same already, or NULL */
	Oid twin; /* a filter that differs from the new one only in its name */
} Request;

static void
append_word(StringInfo words, const char *word)
{
	appendStringInfo(words, "%s%s", words->len > 0 ? "_" : "", word);
}

/* The key's columns, each after the function that a field calls on it. */
static char *
words_of_key(Oid source, List *fields)
{
	StringInfoData words;

	initStringInfo(&words);
	foreach_ptr (FuncExpr, call, fields)
	{
		if (IsA(call, FuncExpr) && call->funcformat == COERCE_EXPLICIT_CALL)
			append_word(&words, get_func_name(call->funcid));
		foreach_node (Var, column,
					  list_concat_unique(NIL, pull_var_clause((Node *) call, 0)))
			append_word(&words, get_attname(source, column->varattno, false));
	}
	return words.data;
}

/* Is it a tracked filter whose source is gone, or whose triggers there name no key? */
static bool
awaits_source(Oid relid, Oid source)
{
	const BloomxTracker *tracker = bloomx_source_tracker(relid);

	return tracker
			   ? tracker->table == source && tracker->key == NULL && !tracker->has_rival
			   : bloomx_read_mode(relid) != BLOOMX_STANDS_ALONE &&
					 bloomx_is_filter_table(relid);
}

/* Different expressions can have the same words, so their names get numbers. */
static char *
default_name(const BloomxTracker *definition)
{
	List *fields = bloomx_fields_of(definition->key);
	char *words = words_of_key(definition->table, fields);
	bool has_expression = false;

	foreach_ptr (Node, field, fields)
		has_expression |= !IsA(field, Var);
	for (int number = 0;; number++)
	{
		char *name = makeObjectName(get_rel_name(definition->table), words,
									number > 0 ? psprintf("bloom%d", number) : "bloom");
		Oid holder = get_relname_relid(name, get_rel_namespace(definition->table));

		if (!has_expression || !OidIsValid(holder) ||
			awaits_source(holder, definition->table))
			return name;
	}
}

/* A name without a schema is in the source's, as an index's is. */
static void
choose_name(Request *request, FunctionCallInfo fcinfo)
{
	Oid source = request->definition.table;

	request->schema = get_rel_namespace(source);
	if (PG_ARGISNULL(ARG_NAME))
	{
		request->name = default_name(&request->definition);
		return;
	}

	RangeVar *name =
		makeRangeVarFromNameList(textToQualifiedNameList(PG_GETARG_TEXT_PP(ARG_NAME)));

	request->name = name->relname;
	if (name->schemaname)
		request->schema = RangeVarGetCreationNamespace(name);
	if (isAnyTempNamespace(request->schema) !=
		isAnyTempNamespace(get_rel_namespace(source)))
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("filter table \"%s\" must be temporary exactly if \"%s\" is",
					   request->name, get_rel_name(source)),
				errhint("Give the name without a schema."));
}

/* The mode that the call asks for.  `otherwise` is for a call that leaves it open. */
static BloomxMode
wanted_mode(const Request *request, FunctionCallInfo fcinfo, BloomxMode otherwise)
{
	return request->is_unique ? BLOOMX_COUNTS_ROWS
							  : bloomx_mode_argument(fcinfo, ARG_KEEP_DELETED,
													 request->definition.p, otherwise);
}

/* A filter that has been moved to another schema still goes by its name. */
static bool
has_name(const Request *request, Oid filter, Oid named)
{
	return OidIsValid(named)
			   ? filter == named
			   : request->schema == get_rel_namespace(request->definition.table) &&
					 strcmp(get_rel_name(filter), request->name) == 0;
}

/*
 * The tracker that the request describes, if there is one.  Sets `twin` to one with
 * another name.
 */
static const BloomxTracker *
find_equal_tracker(Request *request, FunctionCallInfo fcinfo, Oid named)
{
	const BloomxTracker *definition = &request->definition;
	char *key = bloomx_describe_key(definition->table, definition->key);

	foreach_ptr (const BloomxTracker, tracker, bloomx_trackers_on(definition->table))
	{
		if (tracker->is_inherited || tracker->key == NULL ||
			tracker->p != definition->p ||
			wanted_mode(request, fcinfo, tracker->mode) != tracker->mode ||
			strcmp(bloomx_describe_key(tracker->table, tracker->key), key) != 0)
			continue;
		if (PG_ARGISNULL(ARG_NAME) || has_name(request, tracker->filter, named))
			return tracker;
		if (tracker->mode == definition->mode)
			request->twin = tracker->filter;
	}
	return NULL;
}

/* Names the remedy that keeps the name, since a job that uses it would go on doing so. */
static void
report_name_taken(const Request *request, Oid holder)
{
	const BloomxTracker *tracker = bloomx_source_tracker(holder);
	char *name = bloomx_qualified_name(holder), *detail = NULL;
	char *hint = "Give the filter another name, or drop or rename that relation.";

	if (tracker)
		detail =
			psprintf("It is a filter that tracks %s%s.",
					 bloomx_qualified_name(tracker->table),
					 tracker->mode == BLOOMX_KEEPS_DELETED ? " with keep_deleted" : "");
	else if (bloomx_read_mode(holder) != BLOOMX_STANDS_ALONE)
		detail = "It is what DROP EXTENSION has left of a filter table.";
	if (tracker && tracker->table == request->definition.table && tracker->p == 0 &&
		request->is_unique && tracker->mode == BLOOMX_KEEPS_DELETED)
		hint =
			psprintf("To give up its kept keys, first call bloom_rebuild(%s, keep_deleted => false). Otherwise give the new filter another name.",
					 quote_literal_cstr(name));
	else if (detail)
		hint =
			psprintf("If the new filter is to replace it, first run: DROP TABLE %s; Otherwise give the new filter another name.",
					 name);
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
			errmsg("relation \"%s\" already exists", request->name),
			detail ? errdetail("%s", detail) : 0, errhint("%s", hint));
}

/* Locks the source, and the filter that is to be taken over, if any. */
static Request
read_request(FunctionCallInfo fcinfo, const char *command, bool is_unique)
{
	if (!is_unique && PG_NARGS() < TRACK_ARGUMENTS)
		bloomx_report_old_extension();
	bloomx_require_argument(fcinfo, ARG_SOURCE, "source");
	bloomx_require_argument(fcinfo, ARG_KEY_COLUMNS, "key_columns");
	if (!is_unique)
		bloomx_require_argument(fcinfo, ARG_P, "p");
	bloomx_require_argument(fcinfo, ARG_IF_NOT_EXISTS, "if_not_exists");

	Request request = {.definition = {.table = PG_GETARG_OID(ARG_SOURCE),
									  .p = is_unique ? 0 : PG_GETARG_FLOAT8(ARG_P)},
					   .is_unique = is_unique,
					   .extension_schema = get_func_namespace(fcinfo->flinfo->fn_oid)};
	BloomxTracker *definition = &request.definition;

	bloomx_check_p(definition->p);
	definition->mode = wanted_mode(&request, fcinfo, BLOOMX_COUNTS_ROWS);
	bloomx_check_owner(definition->table);
	PreventCommandIfReadOnly(command);

	/* CREATE TRIGGER's lock.  It waits for writers, and keeps them out until we commit. */
	Relation source = relation_open(definition->table, ShareRowExclusiveLock);

	bloomx_check_trackable(definition->table);
	definition->key =
		bloomx_key_of_fields(bloomx_parse_fields(source,
												 TextDatumGetCString(
													 PG_GETARG_DATUM(ARG_KEY_COLUMNS))),
							 request.extension_schema);
	relation_close(source, NoLock);
	bloomx_check_not_writing(definition->table);
	choose_name(&request, fcinfo);

	Oid named = get_relname_relid(request.name, request.schema);

	request.earlier = find_equal_tracker(&request, fcinfo, named);
	if (request.earlier || !OidIsValid(named))
		return request;
	if (awaits_source(named, definition->table))
	{
		bloomx_check_owner(named);
		LockRelationOid(named, AccessExclusiveLock);
	}
	if (!awaits_source(named, definition->table))
		report_name_taken(&request, named);
	if (!is_unique && bloomx_is_unique(named))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" keeps its key unique", request.name),
				errhint(
					"Take it over with bloom_unique(), or drop it to end that rule."));
	definition->filter = named;
	definition->mode =
		wanted_mode(&request, fcinfo,
					bloomx_read_mode(named) == BLOOMX_COUNTS_ROWS ? BLOOMX_COUNTS_ROWS
																  : BLOOMX_KEEPS_DELETED);
	return request;
}

/* A filter tells of every row, so default privileges must not open it to anyone. */
static void
revoke_default_privileges(Oid filter)
{
	HeapTuple row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(filter));
	bool has_none;
	Datum value = SysCacheGetAttr(RELOID, row, Anum_pg_class_relacl, &has_none);
	const Acl *privileges = has_none ? NULL : DatumGetAclP(value);
	char *roles = NULL;

	for (int i = 0; privileges && i < ACL_NUM(privileges); i++)
	{
		Oid role = ACL_DAT(privileges)[i].ai_grantee;
		const char *name = role == ACL_ID_PUBLIC
							   ? "PUBLIC"
							   : quote_identifier(GetUserNameFromId(role, false));

		if (role != GetUserId())
			roles = psprintf("%s%s%s", roles ? roles : "", roles ? ", " : "", name);
	}
	if (roles == NULL)
		return;
	bloomx_run_ddl("REVOKE ALL ON %s FROM %s CASCADE", bloomx_qualified_name(filter),
				   roles);
	ereport(NOTICE,
			errmsg("default privileges on filter table \"%s\" are not given to %s",
				   get_rel_name(filter), roles),
			errdetail("Whoever can read the filter can test any key of its source."),
			errhint("To let them probe and dump it, run: GRANT SELECT ON %s TO %s;",
					bloomx_qualified_name(filter), roles));
}

/* Kept keys are of no use as another type, and cannot be had back from Bloom bits. */
static void
check_can_keep_keys(Oid filter, const BloomxLayout *wanted)
{
	BloomxHead head = bloomx_latest_head(filter);

	if (head.layout.key_type != BLOOMX_KEY_NONE &&
		(head.layout.key_type != wanted->key_type ||
		 head.layout.shape.p != wanted->shape.p))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("filter table \"%s\" keeps %s keys with p = %s, and cannot be taken over for %s keys with p = %s",
					   get_rel_name(filter), bloomx_key_type_name(head.layout.key_type),
					   bloomx_format_p(head.layout.shape.p),
					   bloomx_key_type_name(wanted->key_type),
					   bloomx_format_p(wanted->shape.p)),
				errhint("Drop it if those keys are no longer needed."));
}

/* Returns how the filter is to be filled. */
static BloomxFilling
take_over(const BloomxTracker *definition, const BloomxLayout *layout)
{
	const BloomxTracker *remains = bloomx_source_tracker(definition->filter);
	bool keeps_keys = definition->mode == BLOOMX_KEEPS_DELETED &&
					  bloomx_read_mode(definition->filter) != BLOOMX_COUNTS_ROWS;

	if (keeps_keys)
		check_can_keep_keys(definition->filter, layout);
	if (remains)
		bloomx_uninstall(remains);
	bloomx_copy_persistence(definition);
	if (!keeps_keys)
		bloomx_run_ddl("TRUNCATE %s", bloomx_qualified_name(definition->filter));
	bloomx_store_definition(definition->filter, layout);
	return keeps_keys ? BLOOMX_REPAIR : BLOOMX_REBUILD;
}

/* Creates the triggers, and unless a filter is taken over, one without rows. */
static BloomxTracker *
create_tracker(Request *request, BloomxFilling *kind)
{
	BloomxTracker *definition = &request->definition;
	BloomxLayout layout = bloomx_tracked_layout(definition, 0);

	if (OidIsValid(request->twin))
		ereport(NOTICE,
				errmsg("filter table \"%s\" tracks that key too",
					   get_rel_name(request->twin)),
				errhint(
					"Each filter slows writes down. To use that one instead of a second, give its name, or none."));
	*kind = BLOOMX_REBUILD;
	if (OidIsValid(definition->filter))
		*kind = take_over(definition, &layout);
	else
	{
		definition->filter =
			bloomx_create_relation(request->extension_schema, request->schema,
								   request->name,
								   bloomx_needs_unlogged_filter(definition), &layout);
		revoke_default_privileges(definition->filter);
	}
	bloomx_store_unique(definition->filter, request->is_unique);
	return bloomx_install(definition);
}

static void
report_earlier(const BloomxTracker *earlier, bool is_allowed)
{
	ereport(is_allowed ? NOTICE : ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
			errmsg(is_allowed ? "filter table \"%s\" already tracks that key, skipping"
							  : "filter table \"%s\" already tracks that key",
				   get_rel_name(earlier->filter)),
			is_allowed
				? 0
				: errhint(
					  "Pass if_not_exists => true to allow that. bloom_rebuild() refills it."));
}

PG_FUNCTION_INFO_V1(bloomx_sql_track);
Datum
bloomx_sql_track(PG_FUNCTION_ARGS)
{
	Request request = read_request(fcinfo, "bloom_track()", false);
	BloomxFilling kind;

	if (request.earlier)
	{
		report_earlier(request.earlier, PG_GETARG_BOOL(ARG_IF_NOT_EXISTS));
		PG_RETURN_OID(request.earlier->filter);
	}

	const BloomxTracker *tracker = create_tracker(&request, &kind);

	bloomx_read_source(tracker, kind);

	BloomxHead head = bloomx_latest_head(tracker->filter);

	if (!bloomx_has_whole_hashes(&head.layout))
		bloomx_store_definition(tracker->filter, &head.layout);
	PG_RETURN_OID(tracker->filter);
}

static void
commit(void)
{
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	SPI_commit();
	SPI_finish();
}

/*
 * Commits a stale tracker whose tables have their numbers, so that writers count from
 * then on, and reads the source in a second transaction.  Given the arguments of a call
 * that was interrupted, it finishes that.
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

	Request request = read_request(fcinfo, "bloom_track_concurrently()", false);
	const BloomxTracker *tracker = request.earlier;
	BloomxFilling kind = BLOOMX_REPAIR;

	if (tracker && bloomx_why_stale(bloomx_describe(tracker->filter)) == NULL)
	{
		report_earlier(tracker, true);
		PG_RETURN_VOID();
	}
	if (tracker == NULL)
	{
		tracker = create_tracker(&request, &kind);
		bloomx_stamp_all(tracker, BLOOMX_UNREAD);
	}

	Oid filter = tracker->filter;

	commit();

	/* The transaction probes nothing, so it has no use for a snapshot of its own. */
	SetConfigOption("transaction_isolation", "read committed", PGC_USERSET,
					PGC_S_SESSION);
	EnsurePortalSnapshotExists();
	bloomx_check_owner(filter);

	BloomxTracker *committed = bloomx_owned_tracker(filter, AccessShareLock);

	if (committed == NULL)
		bloomx_report_concurrent_change(filter);
	bloomx_make_current(committed, committed->mode, kind);

	/* The rest of the caller's block must not run at our isolation level. */
	commit();
	PG_RETURN_VOID();
}

/* The filter's counts show whether its keys are distinct, without the source. */
static void
make_unique(const BloomxTracker *earlier)
{
	BloomxTracker *tracker = bloomx_owned_tracker(earlier->filter, ShareRowExclusiveLock);

	bloomx_check_owner(tracker->filter);
	bloomx_check_no_pending_detach(tracker->table);
	find_all_inheritors(tracker->table, ShareRowExclusiveLock, NULL);
	if (bloomx_why_stale(bloomx_describe(tracker->filter)))
		bloomx_make_current(tracker, tracker->mode, BLOOMX_REPAIR);
	bloomx_require_distinct_keys(tracker);
	bloomx_store_unique(tracker->filter, true);
}

PG_FUNCTION_INFO_V1(bloomx_sql_unique);
Datum
bloomx_sql_unique(PG_FUNCTION_ARGS)
{
	Request request = read_request(fcinfo, "bloom_unique()", true);
	BloomxFilling kind;

	if (request.earlier == NULL)
	{
		const BloomxTracker *tracker = create_tracker(&request, &kind);

		bloomx_read_source(tracker, kind);
		PG_RETURN_OID(tracker->filter);
	}
	if (bloomx_is_unique(request.earlier->filter))
		report_earlier(request.earlier, PG_GETARG_BOOL(ARG_IF_NOT_EXISTS));
	else
		make_unique(request.earlier);
	PG_RETURN_OID(request.earlier->filter);
}

PG_FUNCTION_INFO_V1(bloomx_sql_create_table);
Datum
bloomx_sql_create_table(PG_FUNCTION_ARGS)
{
	bloomx_require_argument(fcinfo, 0, "name");
	bloomx_require_argument(fcinfo, 2, "p");
	bloomx_require_argument(fcinfo, 3, "if_not_exists");
	if (PG_ARGISNULL(1) && PG_GETARG_FLOAT8(2) != 0)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("n must be given when p is %s",
					   bloomx_format_p(PG_GETARG_FLOAT8(2))),
				errhint("Give the expected number of keys, or leave p at 0."));

	BloomxLayout layout = bloomx_plan_layout(PG_ARGISNULL(1) ? 1 : PG_GETARG_FLOAT8(1),
											 PG_GETARG_FLOAT8(2));
	RangeVar *name =
		makeRangeVarFromNameList(textToQualifiedNameList(PG_GETARG_TEXT_PP(0)));
	Oid relid;
	Oid schema = RangeVarGetAndCheckCreationNamespace(name, NoLock, &relid);

	if (OidIsValid(relid) && PG_GETARG_BOOL(3))
	{
		BloomxTable table;

		bloomx_table_open(&table, relid, AccessShareLock, NULL);
		bloomx_table_close(&table);
		ereport(NOTICE, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("filter table \"%s\" already exists, skipping", name->relname));
		PG_RETURN_OID(relid);
	}
	relid = bloomx_create_relation(get_func_namespace(fcinfo->flinfo->fn_oid), schema,
								   name->relname, false, &layout);
	bloomx_install_guard(relid);
	PG_RETURN_OID(relid);
}
