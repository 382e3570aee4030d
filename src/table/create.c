/*
 * create.c
 *	  Creating a filter table, giving it its first rows, and taking all of them away.
 *
 * A table's definition is in its schema, as the defaults of the two columns that hold it
 * in the metadata row.  So a table without rows is an empty filter, whether it is new,
 * truncated, copied by LIKE or restored without its data.  Its first writer lays it out.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/varlena.h"

#include "compat.h"
#include "plan/calls.h"
#include "table/create.h"
#include "table/rights.h"
#include "table/serializable.h"
#include "track/refill.h"
#include "value/value.h"

/* Writes the definition into the schema.  The caller must own the table. */
void
bloomx_store_definition(Oid relid, const BloomxLayout *layout)
{
	bloomx_run_ddl("ALTER TABLE %s ALTER entry SET DEFAULT '%u', "
				   "ALTER filter SET DEFAULT %s.bloom_new('%llu'::float8, '%s'::float8)",
				   bloomx_qualified_name(relid), layout->segments,
				   quote_identifier(get_namespace_name(bloomx_extension_schema(relid))),
				   (unsigned long long) Max(layout->shape.n, 1),
				   bloomx_format_p(layout->shape.p));
}

/* Reads constants only, so that the table's owner cannot make a writer run code. */
BloomxLayout
bloomx_read_definition(Relation relation)
{
	const Node *segments = build_column_default(relation, COLUMN_ENTRY + 1);
	const FuncExpr *blank =
		(FuncExpr *) build_column_default(relation, COLUMN_FILTER + 1);

	/* A plain LIKE copies no defaults.  Whole hashes need no size, and keep any p. */
	if (segments == NULL && blank == NULL)
		return bloomx_plan_layout(1, 0);
	if (segments && IsA(segments, Const) && blank && IsA(blank, FuncExpr) &&
		bloomx_function_is(blank->funcid, "bloomx_sql_new") &&
		list_length(blank->args) == 2 && IsA(linitial(blank->args), Const) &&
		IsA(lsecond(blank->args), Const))
	{
		int64 count = DatumGetInt64(((const Const *) segments)->constvalue);
		const Const *n = linitial(blank->args), *p = lsecond(blank->args);

		if (!p->constisnull && DatumGetFloat8(p->constvalue) == 0)
			return bloomx_plan_layout(1, 0);
		if (count >= 1 && count <= BLOOMX_MAX_SEGMENTS && !n->constisnull &&
			!p->constisnull)
			return (BloomxLayout){.version = BLOOMX_LAYOUT_VERSION,
								  .segments = (uint32) count,
								  .shape =
									  bloomx_value_shape(DatumGetFloat8(n->constvalue),
														 DatumGetFloat8(p->constvalue))};
	}
	bloomx_report_damage(RelationGetRelid(relation),
						 "The defaults of its columns do not define a filter.");
}

/*
 * Creates the table, without rows.  Statistics are of no use, and ANALYZE would hold
 * up pruning.
 */
Oid
bloomx_create_relation(Oid extension_schema, Oid schema, const char *name,
					   bool is_unlogged, const BloomxLayout *layout)
{
	bloomx_run_ddl("CREATE %s TABLE %s (segment integer, bucket integer, entry bigint, "
				   "checksum bigint NOT NULL, filter %s.bloom, hashes bytea, "
				   "PRIMARY KEY (segment, bucket, entry)) USING heap "
				   "WITH (autovacuum_analyze_threshold = 2000000000)",
				   is_unlogged ? "UNLOGGED" : "",
				   quote_qualified_identifier(get_namespace_name(schema), name),
				   quote_identifier(get_namespace_name(extension_schema)));

	Oid relid = get_relname_relid(name, schema);

	bloomx_store_definition(relid, layout);
	return relid;
}

/* The last entry of the log that a row stands for, or 0.  The row may be damaged. */
static int64
last_log_entry(TupleTableSlot *row)
{
	const Datum *values = row->tts_values;

	slot_getallattrs(row);
	if (DatumGetInt32(values[COLUMN_SEGMENT]) != BLOOMX_HEAD ||
		DatumGetInt32(values[COLUMN_BUCKET]) != BLOOMX_LOG_BUCKET)
		return 0;

	const bytea *notes =
		row->tts_isnull[COLUMN_HASHES] ? NULL : DatumGetByteaPP(values[COLUMN_HASHES]);

	return Max(DatumGetInt64(values[COLUMN_ENTRY]),
			   notes && VARSIZE_ANY_EXHDR(notes) >= sizeof(uint64)
				   ? (int64) bloomx_load64((const uint8 *) VARDATA_ANY(notes))
				   : 0);
}

/*
 * Deletes every row that has committed, and returns the registered snapshot by which it
 * went.  Other transactions may go on adding to the log; what they commit after that
 * snapshot stays.  It trusts no row's content, and so also clears away damage.  The
 * caller must go on to call bloomx_write_blank().
 */
Snapshot
bloomx_delete_all_rows(BloomxHandle *handle, const BloomxTable *table,
					   BloomxKeyType key_type)
{
	TupleTableSlot *row = table_slot_create(table->relation, NULL);
	BloomxChain log = {.segment = BLOOMX_HEAD};

	bloomx_lock(table, BLOOMX_LOCK_FOLD, ExclusiveLock);
	bloomx_lock(table, BLOOMX_LOCK_MERGE, ExclusiveLock);
	CommandCounterIncrement();

	Snapshot latest = bloomx_latest_snapshot(handle->relid, CurrentResourceOwner);
	TableScanDesc scan = bloomx_table_beginscan(table->relation, latest);

	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		if (IsolationUsesXactSnapshot() &&
			!table_tuple_satisfies_snapshot(table->relation, row,
											GetTransactionSnapshot()))
			bloomx_report_concurrent_change(handle->relid);
		log.last_entry = Max(log.last_entry, last_log_entry(row));
		bloomx_delete_row(table, row->tts_tid);
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	if (log.last_entry > 0 && log.last_entry < PG_INT64_MAX / 2)
		bloomx_mark_end(table, &log, key_type);
	bloomx_unlock(table, BLOOMX_LOCK_MERGE, ExclusiveLock);
	if (handle->pending)
		bloomx_pending_void(handle->pending);
	return latest;
}

/* Writes the metadata and the empty segments, after bloomx_delete_all_rows(). */
void
bloomx_write_blank(BloomxHandle *handle, const BloomxTable *table,
				   const BloomxLayout *layout)
{
	BloomxFilter blank;

	Assert(layout->key_type != BLOOMX_KEY_NONE);
	bloomx_write_metadata(table, &(BloomxHead){0}, layout);
	bloomx_make_empty(&blank, layout->shape, layout->key_type);
	for (uint32 i = 0; i < layout->segments; i++)
	{
		CHECK_FOR_INTERRUPTS();
		bloomx_replace_segment(table,
							   &(BloomxChain){.segment = bloomx_first_segment(layout) +
														 (int32) i},
							   &blank);
	}

	/* This makes every connection, and a rollback ours, forget the old key type. */
	CacheInvalidateRelcache(table->relation);
	bloomx_handle_written(handle);
	bloomx_check_readers(table, NULL);
}

/* Reads the head as it is now, for its layout.  Its runs must not be probed. */
void
bloomx_peek_head(BloomxHead *head, const BloomxTable *table)
{
	Snapshot latest =
		bloomx_latest_snapshot(RelationGetRelid(table->relation), CurrentResourceOwner);

	bloomx_read_head(head, table, latest, BLOOMX_VISIBLE_RUNS);
	UnregisterSnapshot(latest);
}

/*
 * Makes sure that the table has rows, and sets the handle's key type.  The first keys
 * decide that type, so other writers wait for the transaction that brings them.
 */
void
bloomx_lay_out(BloomxHandle *handle, BloomxKeyType key_type)
{
	BloomxTable table;
	BloomxHead head;

	bloomx_table_open(&table, handle->relid, AccessShareLock);
	bloomx_peek_head(&head, &table);
	bloomx_table_close(&table);
	if (head.layout.key_type == BLOOMX_KEY_NONE)
	{
		bloomx_lock_source(handle->relid);
		bloomx_table_open(&table, handle->relid, RowExclusiveLock);
		bloomx_lock(&table, BLOOMX_LOCK_FOLD, ExclusiveLock);
		bloomx_peek_head(&head, &table);
		if (head.layout.key_type != BLOOMX_KEY_NONE)
			bloomx_unlock(&table, BLOOMX_LOCK_FOLD, ExclusiveLock);
		else
		{
			if (!head.has_metadata)
				head.layout = bloomx_read_definition(table.relation);
			head.layout.version = BLOOMX_LAYOUT_VERSION;
			head.layout.key_type = key_type;
			if (!bloomx_refill_if_tracked(handle->relid))
			{
				UnregisterSnapshot(bloomx_delete_all_rows(handle, &table, key_type));
				bloomx_write_blank(handle, &table, &head.layout);
			}
			bloomx_peek_head(&head, &table);
		}
		bloomx_table_close(&table);
	}
	bloomx_handle_lock(handle, AccessShareLock);
	handle->key_type = head.layout.key_type;
}

PG_FUNCTION_INFO_V1(bloomx_sql_create_table);
Datum
bloomx_sql_create_table(PG_FUNCTION_ARGS)
{
	static const char *const arguments[] = {"name", "n", "p", "if_not_exists"};

	for (int i = 0; i < (int) lengthof(arguments); i++)
		bloomx_require_argument(fcinfo, i, arguments[i]);

	BloomxLayout layout = bloomx_plan_layout(PG_GETARG_FLOAT8(1), PG_GETARG_FLOAT8(2));
	RangeVar *name =
		makeRangeVarFromNameList(textToQualifiedNameList(PG_GETARG_TEXT_PP(0)));
	Oid relid;
	Oid schema = RangeVarGetAndCheckCreationNamespace(name, NoLock, &relid);

	if (OidIsValid(relid) && PG_GETARG_BOOL(3))
	{
		BloomxTable table;

		bloomx_table_open(&table, relid, AccessShareLock);
		bloomx_table_close(&table);
		ereport(NOTICE, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("filter table \"%s\" already exists, skipping", name->relname));
		PG_RETURN_OID(relid);
	}
	PG_RETURN_OID(bloomx_create_relation(get_func_namespace(fcinfo->flinfo->fn_oid),
										 schema, name->relname, false, &layout));
}
