/*
 * tracker.c
 *	  Reading trackers from the catalog.  Nothing here locks a table.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "track/tracker.h"

static List *
triggers_on(Oid table)
{
	return bloomx_catalog_rows(TriggerRelationId, TriggerRelidNameIndexId,
							   Anum_pg_trigger_tgrelid, table, NULL);
}

static Form_pg_trigger
form_of(HeapTuple row)
{
	return (Form_pg_trigger) GETSTRUCT(row);
}

static bool
is_row_trigger(Form_pg_trigger form)
{
	return OidIsValid(form->tgconstrrelid) &&
		   bloomx_function_is(form->tgfoid, "bloomx_track_row");
}

static BloomxTrigger *
make_trigger(HeapTuple row)
{
	BloomxTrigger *trigger = palloc(sizeof(BloomxTrigger));

	*trigger = (BloomxTrigger){.oid = form_of(row)->oid,
							   .name = NameStr(form_of(row)->tgname),
							   .type = form_of(row)->tgtype,
							   .enabled = form_of(row)->tgenabled,
							   .version = HeapTupleHeaderGetRawXmin(row->t_data)};
	return trigger;
}

static Node *
key_in_condition(HeapTuple row)
{
	char *text = bloomx_column_text(TriggerRelationId, row, Anum_pg_trigger_tgqual);
	FuncExpr *call = text ? stringToNode(text) : NULL;

	if (call == NULL || !IsA(call, FuncExpr) ||
		!bloomx_function_is(call->funcid, "bloomx_track_key"))
		return NULL;
	ChangeVarNodes(lthird(call->args), PRS2_NEW_VARNO, 1, 0);
	return lthird(call->args);
}

/* Release 1.0 named the key in the columns of an UPDATE OF trigger. */
static Node *
key_in_column_list(Form_pg_trigger form)
{
	List *fields = NIL;

	for (int i = 0; i < form->tgattr.dim1; i++)
		fields =
			lappend(fields, bloomx_column_field(form->tgrelid, form->tgattr.values[i]));
	return bloomx_key_of_fields(fields, get_func_namespace(form->tgfoid));
}

static void
take_row_trigger(BloomxTracker *tracker, HeapTuple row)
{
	Form_pg_trigger form = form_of(row);
	int event = TRIGGER_FOR_INSERT(form->tgtype)   ? BLOOMX_ON_INSERT
				: TRIGGER_FOR_DELETE(form->tgtype) ? BLOOMX_ON_DELETE
												   : BLOOMX_ON_UPDATE;

	tracker->is_inherited = OidIsValid(form->tgparentid);
	tracker->has_rival |= tracker->triggers[event] != NULL;
	tracker->triggers[event] = make_trigger(row);

	/* A role with only the TRIGGER right must not get to say what the key is. */
	if (tracker->has_rival)
		tracker->key = NULL;
	if (tracker->key || tracker->has_rival || event == BLOOMX_ON_DELETE ||
		form->tgnargs != 1)
		return;
	tracker->p = DatumGetFloat8(
		DirectFunctionCall1(float8in,
							CStringGetDatum(bloomx_column_text(TriggerRelationId, row,
															   Anum_pg_trigger_tgargs))));
	tracker->lists_columns = form->tgattr.dim1 > 0;
	tracker->key =
		tracker->lists_columns ? key_in_column_list(form) : key_in_condition(row);
	tracker->key_version = bloomx_key_version(tracker->table, tracker->key);
	tracker->generation = tracker->key_version != 0
							  ? bloomx_generation_of(tracker->table, tracker->key)
							  : 0;
}

static BloomxTracker *
find_tracker(List *trackers, Oid filter)
{
	foreach_ptr (BloomxTracker, tracker, trackers)
		if (tracker->filter == filter)
			return tracker;
	return NULL;
}

/* Only bloomx can make an internal trigger with its function.  It has the filter's OID. */
static void
take_truncate_trigger(List *trackers, HeapTuple row)
{
	Form_pg_trigger form = form_of(row);
	BloomxTracker *tracker =
		form->tgisinternal && form->tgnargs == 1 &&
				bloomx_function_is(form->tgfoid, "bloomx_track_statement")
			? find_tracker(trackers, atooid(bloomx_column_text(TriggerRelationId, row,
															   Anum_pg_trigger_tgargs)))
			: NULL;

	if (tracker)
		tracker->triggers[TRIGGER_FOR_BEFORE(form->tgtype) ? BLOOMX_BEFORE_TRUNCATE
														   : BLOOMX_ON_TRUNCATE] =
			make_trigger(row);
}

static bool
is_before_insert(Form_pg_trigger form)
{
	return TRIGGER_TYPE_MATCHES(form->tgtype, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
								TRIGGER_TYPE_INSERT) &&
		   form->tgenabled != TRIGGER_DISABLED;
}

/* Takes a trigger that is no row trigger of these trackers. */
static void
take_other_trigger(List *trackers, HeapTuple row)
{
	take_truncate_trigger(trackers, row);
	foreach_ptr (BloomxTracker, tracker, trackers)
		tracker->has_before_trigger |= is_before_insert(form_of(row));
}

/* Stamps store the version, so the way in which it is worked out must not change. */
static void
summarize(BloomxTracker *tracker)
{
	BloomxTrigger *const *triggers = tracker->triggers;
	bool counts = tracker->mode == BLOOMX_COUNTS_ROWS;

	tracker->holds_rows = get_rel_relkind(tracker->table) == RELKIND_RELATION;
	tracker->is_unlogged = tracker->holds_rows && bloomx_persistence_of(tracker->table) ==
													  RELPERSISTENCE_UNLOGGED;
	tracker->fires = tracker->key && bloomx_always_fires(triggers[BLOOMX_ON_INSERT]) &&
					 bloomx_always_fires(triggers[BLOOMX_ON_UPDATE]) &&
					 (!counts || bloomx_always_fires(triggers[BLOOMX_ON_DELETE]));

	/*
	 * Kept keys need TRUNCATE only to refuse old snapshots, and 1.1 made no trigger for
	 * it.
	 */
	tracker->is_complete =
		tracker->fires &&
		(!tracker->holds_rows || bloomx_always_fires(triggers[BLOOMX_ON_TRUNCATE]) ||
		 (!counts && triggers[BLOOMX_ON_TRUNCATE] == NULL));
	for (int event = 0; event < (counts ? BLOOMX_BEFORE_TRUNCATE : BLOOMX_ON_DELETE);
		 event++)
		tracker->version = bloomx_mix(
			tracker->version + (triggers[event] ? (uint64) triggers[event]->oid << 32 |
													  triggers[event]->version
												: 0));
	tracker->version += tracker->key_version;
}

static int
oldest_first(const ListCell *first, const ListCell *second)
{
	const BloomxTracker *a = lfirst(first), *b = lfirst(second);

	return (a->filter > b->filter) - (a->filter < b->filter);
}

/* A BloomxTracker for each filter that the table feeds. */
List *
bloomx_trackers_on(Oid table)
{
	List *rows = triggers_on(table), *trackers = NIL;

	foreach_ptr (HeapTupleData, row, rows)
	{
		Form_pg_trigger form = form_of(row);

		if (!is_row_trigger(form))
			continue;
		if (find_tracker(trackers, form->tgconstrrelid) == NULL)
		{
			BloomxTracker *tracker = palloc(sizeof(BloomxTracker));

			/* Releases before 1.2 recorded no mode, and followed no deletes. */
			*tracker = (BloomxTracker){.table = table,
									   .filter = form->tgconstrrelid,
									   .mode = bloomx_read_mode(form->tgconstrrelid) ==
													   BLOOMX_COUNTS_ROWS
												   ? BLOOMX_COUNTS_ROWS
												   : BLOOMX_KEEPS_DELETED};
			trackers = lappend(trackers, tracker);
		}
		take_row_trigger(find_tracker(trackers, form->tgconstrrelid), row);
	}
	list_sort(trackers, oldest_first);
	foreach_ptr (HeapTupleData, row, rows)
		take_other_trigger(trackers, row);
	foreach_ptr (BloomxTracker, tracker, trackers)
		summarize(tracker);
	return trackers;
}

/*
 * A partition's tracker on the assumption that it has the mode and the key of its source,
 * which spares most of the reading.  It holds only if a stamp has its version.  It has no
 * key and no triggers.
 */
BloomxTracker
bloomx_presumed_tracker(Oid partition, Oid filter, BloomxMode mode, uint64 key_version)
{
	BloomxTracker tracker = {.table = partition,
							 .filter = filter,
							 .mode = mode,
							 .key = (Node *) makeBoolConst(true, false),
							 .key_version = key_version};

	foreach_ptr (HeapTupleData, row, triggers_on(partition))
		if (form_of(row)->tgconstrrelid == filter && is_row_trigger(form_of(row)))
			take_row_trigger(&tracker, row);
		else
			take_other_trigger(list_make1(&tracker), row);
	summarize(&tracker);
	tracker.key = NULL;
	memset(tracker.triggers, 0, sizeof(tracker.triggers));
	return tracker;
}

/* The trackers of all sources in the database, without those of their partitions. */
List *
bloomx_all_trackers(void)
{
	List *trackers = NIL;

	foreach_ptr (HeapTupleData, row,
				 bloomx_catalog_rows(TriggerRelationId, InvalidOid,
									 Anum_pg_trigger_tgparentid, InvalidOid, NULL))
	{
		Form_pg_trigger form = form_of(row);
		BloomxTracker *tracker =
			TRIGGER_FOR_INSERT(form->tgtype) && is_row_trigger(form)
				? bloomx_tracker_for(form->tgrelid, form->tgconstrrelid)
				: NULL;

		if (tracker)
			trackers = lappend(trackers, tracker);
	}
	return trackers;
}

/* NULL if the table does not feed that filter. */
BloomxTracker *
bloomx_tracker_for(Oid table, Oid filter)
{
	return OidIsValid(table) ? find_tracker(bloomx_trackers_on(table), filter) : NULL;
}

/* The OIDs of the filters that an open table's triggers name.  It reads no catalog. */
List *
bloomx_filters_fed_by(Relation table)
{
	List *filters = NIL;

	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];

		if (OidIsValid(trigger->tgconstrrelid) &&
			bloomx_function_is(trigger->tgfoid, "bloomx_track_row"))
			filters = list_append_unique_oid(filters, trigger->tgconstrrelid);
	}
	return filters;
}

static List *
triggers_calling(Oid table, const char *symbol)
{
	List *triggers = NIL;

	foreach_ptr (HeapTupleData, row, triggers_on(table))
		if (!form_of(row)->tgisinternal &&
			bloomx_function_is(form_of(row)->tgfoid, symbol))
			triggers = lappend(triggers, make_trigger(row));
	return triggers;
}

/* A BloomxTrigger for each statement trigger of bloomx that a dump of the table has. */
List *
bloomx_statement_triggers(Oid table)
{
	return triggers_calling(table, "bloomx_track_statement");
}

/* NULL if the table has none. */
BloomxTrigger *
bloomx_guard_of(Oid filter)
{
	List *guards = triggers_calling(filter, "bloomx_track_guard");

	return guards != NIL ? linitial(guards) : NULL;
}

static Oid
source_by_trigger(Oid trigger, Oid filter)
{
	List *rows = bloomx_catalog_rows(TriggerRelationId, TriggerOidIndexId,
									 Anum_pg_trigger_oid, trigger, NULL);
	Form_pg_trigger form = rows != NIL ? form_of(linitial(rows)) : NULL;

	return form && form->tgconstrrelid == filter && !OidIsValid(form->tgparentid) &&
				   is_row_trigger(form) && !bloomx_is_chunk(form->tgrelid)
			   ? form->tgrelid
			   : InvalidOid;
}

/* Some table, other than `except`, whose own triggers name the filter; or InvalidOid. */
static Oid
find_source(Oid filter, Oid except)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	Oid source = InvalidOid;
	ScanKeyData keys[2];
	HeapTuple row;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(filter));

	SysScanDesc scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL,
										  lengthof(keys), keys);

	while ((!OidIsValid(source) || source == except) &&
		   (row = systable_getnext(scan)) != NULL)
		if (((Form_pg_depend) GETSTRUCT(row))->classid == TriggerRelationId)
			source = source_by_trigger(((Form_pg_depend) GETSTRUCT(row))->objid, filter);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return source != except ? source : InvalidOid;
}

/* The table that a filter tracks, or InvalidOid. */
Oid
bloomx_source_of(Oid filter)
{
	return find_source(filter, InvalidOid);
}

/* A dump of the source that is restored under another name has triggers for its filter. */
void
bloomx_check_only_source(const BloomxTracker *tracker)
{
	Oid other = find_source(tracker->filter, tracker->table);

	if (OidIsValid(other) && !bloomx_is_chunk(tracker->table))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" cannot track both %s and %s",
					   get_rel_name(tracker->filter), bloomx_qualified_name(other),
					   bloomx_qualified_name(tracker->table)),
				errhint(
					"A copy of a tracked table must not have its triggers. Call bloom_track() to give it a filter of its own."));
}

/* The tracker on the filter's source, or NULL if it has none. */
BloomxTracker *
bloomx_source_tracker(Oid filter)
{
	return bloomx_tracker_for(bloomx_source_of(filter), filter);
}

/* The trigger may be NULL. */
bool
bloomx_always_fires(const BloomxTrigger *trigger)
{
	return trigger && trigger->enabled == TRIGGER_FIRES_ALWAYS;
}

char *
bloomx_describe_missing_trigger(Oid table)
{
	return psprintf("A trigger of bloomx on \"%s\" is missing, or does not always fire.",
					get_rel_name(table));
}

/*
 * Is the tracker the work of its source's owner, whose rights its key runs with in a
 * scan?  A role with the TRIGGER right can make the same triggers for a filter of its
 * own, but only an owner can make them fire always.
 */
bool
bloomx_is_owners_tracker(const BloomxTracker *tracker)
{
	return tracker->fires ||
		   has_privs_of_role(bloomx_owner_of(tracker->filter),
							 bloomx_owner_of(bloomx_source_of(tracker->filter)));
}
