/*
 * source.c
 *	  Tracked tables: finding their trackers, and reading keys from their rows.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "table/tracking.h"

/* A tracked filter starts with room for an eighth more keys, and for at least this many. */
#define HEADROOM 1.125
#define MIN_CAPACITY 100000

/* One of the extension's trigger functions, found beside the function being called. */
Oid
bloomx_trigger_function(FunctionCallInfo fcinfo, const char *name)
{
	Oid function =
		GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
						PointerGetDatum(buildoidvector(NULL, 0)),
						ObjectIdGetDatum(get_func_namespace(fcinfo->flinfo->fn_oid)));

	if (!OidIsValid(function))
		elog(ERROR, "function %s() of bloomx is missing", name);
	return function;
}

/* Copies of the table's trackers, which a relcache rebuild cannot pull away. */
List *
bloomx_trackers_on(Relation source, Oid row_function)
{
	TriggerDesc *triggers = CopyTriggerDesc(source->trigdesc);
	List *trackers = NIL;

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];

		if (trigger->tgfoid == row_function && trigger->tgnattr > 0 &&
			trigger->tgnargs == 1 && OidIsValid(trigger->tgconstrrelid))
			trackers = lappend(trackers, trigger);
	}
	return trackers;
}

/* NULL if the table does not feed that filter. */
const Trigger *
bloomx_tracker_for(Relation source, Oid filter, Oid row_function)
{
	ListCell *cell;

	foreach (cell, bloomx_trackers_on(source, row_function))
		if (((Trigger *) lfirst(cell))->tgconstrrelid == filter)
			return lfirst(cell);
	return NULL;
}

/* The table that a filter tracks, or with InvalidOid all tracked tables.  Locks none. */
List *
bloomx_sources(Oid filter, Oid row_function)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *sources = NIL;
	ScanKeyData keys[3];
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_trigger_tgfoid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(row_function));
	ScanKeyInit(&keys[1], Anum_pg_trigger_tgparentid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(InvalidOid));
	ScanKeyInit(&keys[2], Anum_pg_trigger_tgconstrrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(filter));

	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL,
										  OidIsValid(filter) ? 3 : 2, keys);

	while ((tuple = systable_getnext(scan)) != NULL)
		sources = list_append_unique_oid(sources,
										 ((Form_pg_trigger) GETSTRUCT(tuple))->tgrelid);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return sources;
}

/* Row triggers are not inherited, so rows of such a table would be missed. */
void
bloomx_check_no_heirs(Oid source)
{
	if (get_rel_relkind(source) == RELKIND_RELATION &&
		find_inheritance_children(source, NoLock) != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"%s\" cannot be both tracked and inherited from",
					   get_rel_name(source)),
				errdetail("The filter would miss the rows of the inheriting table."),
				errhint("Use declarative partitioning."));
}

/* Names, not numbers: those differ between partitions. */
List *
bloomx_tracked_columns(Relation source, const Trigger *tracker)
{
	List *names = NIL;

	for (int i = 0; i < tracker->tgnattr; i++)
		names =
			lappend(names, pstrdup(NameStr(*attnumAttName(source, tracker->tgattr[i]))));
	return names;
}

char *
bloomx_quote_columns(List *names)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach (cell, names)
		appendStringInfo(&text, "%s%s", text.len > 0 ? ", " : "",
						 quote_identifier(lfirst(cell)));
	return text.data;
}

static Form_pg_attribute
key_column(Relation source, const char *name)
{
	int number = attnameAttNum(source, name, false);

	if (number == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist", name,
					   RelationGetRelationName(source)),
				errhint(
					"Name the columns as in SQL, with double quotes where they need them."));

	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(source), number - 1);

	if (column->attgenerated && column->attgenerated != ATTRIBUTE_GENERATED_STORED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("virtual column \"%s\" cannot be tracked", name),
				errhint("Make it STORED."));
	return column;
}

BloomxKeyColumns *
bloomx_key_columns(Relation source, List *names)
{
	BloomxKeyColumns *key = palloc0(sizeof(BloomxKeyColumns));

	key->count = list_length(names);
	key->numbers = palloc(key->count * sizeof(AttrNumber));
	if (key->count > 1)
	{
		key->kind = bloomx_key_kind(TEXTOID, InvalidOid);
		key->writers = palloc(key->count * sizeof(BloomxFieldWriter));
	}
	for (int i = 0; i < key->count; i++)
	{
		Form_pg_attribute column = key_column(source, list_nth(names, i));

		key->numbers[i] = column->attnum;
		if (key->writers)
			key->writers[i] = bloomx_field_writer(column->atttypid, column->attcollation);
		else
			key->kind = bloomx_key_kind(column->atttypid, column->attcollation);
	}
	return key;
}

BloomxLayout
bloomx_tracked_layout(Relation source, const Trigger *tracker, uint64 keys)
{
	double p = DatumGetFloat8(
		DirectFunctionCall1(float8in, CStringGetDatum(tracker->tgargs[0])));
	BloomxLayout layout =
		bloomx_plan_layout(Max((double) keys * HEADROOM, MIN_CAPACITY), p);

	layout.key_type = bloomx_key_columns(source, bloomx_tracked_columns(source, tracker))
						  ->kind->key_type;
	return layout;
}

/* False if the key is null.  Leaves garbage in the current memory context. */
bool
bloomx_hash_row(const BloomxKeyColumns *key, TupleTableSlot *row, uint64 *hash)
{
	bool is_null;
	Datum value;

	if (key->writers)
	{
		Datum *values = palloc(key->count * sizeof(Datum));
		bool *nulls = palloc(key->count * sizeof(bool));

		for (int i = 0; i < key->count; i++)
			values[i] = slot_getattr(row, key->numbers[i], &nulls[i]);

		text *composite = bloomx_composite_key(key->writers, values, nulls, key->count);

		value = PointerGetDatum(composite);
		is_null = composite == NULL;
	}
	else
		value = slot_getattr(row, key->numbers[0], &is_null);
	if (!is_null)
		*hash = key->kind->hash(value);
	return !is_null;
}

static void
scan_table(BloomxLoad *load, Relation table, List *names, Snapshot snapshot)
{
	BloomxKeyColumns *key = bloomx_key_columns(table, names);
	TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(table, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(load->row_memory);
		uint64 hash;
		bool has_key = bloomx_hash_row(key, row, &hash);

		MemoryContextSwitchTo(caller);
		CHECK_FOR_INTERRUPTS();
		if (has_key)
			bloomx_load_hash(load, hash);
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
}

/*
 * Collects the keys of a table and its partitions.  It takes every committed
 * row, whatever the isolation level or row security, since a row left out would
 * be a false negative for someone else.  The caller has checked ownership, and
 * holds a lock that makes later rows reach the filter by trigger.
 */
void
bloomx_scan_source(BloomxLoad *load, Relation source, List *names)
{
	List *members = find_all_inheritors(RelationGetRelid(source), AccessShareLock, NULL);
	ListCell *cell;

	CommandCounterIncrement();

	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());

	foreach (cell, members)
	{
		Relation member = table_open(lfirst_oid(cell), NoLock);

		if (member->rd_rel->relkind == RELKIND_RELATION)
			scan_table(load, member, names, latest);
		table_close(member, NoLock);
	}
	UnregisterSnapshot(latest);
}

/* Adds the keys of rows that reached a table without firing its tracker. */
void
bloomx_catch_up(Relation source, const Trigger *tracker)
{
	List *columns = bloomx_tracked_columns(source, tracker);
	BloomxLoad load;

	bloomx_load_begin(&load, get_rel_name(tracker->tgconstrrelid));
	bloomx_scan_source(&load, source, columns);
	bloomx_load_finish(&load, tracker->tgconstrrelid,
					   bloomx_key_columns(source, columns)->kind->key_type);
}
