/*
 * definition.c
 *	  What a filter table's schema says about it.
 *
 * The defaults of two columns hold its size and p.  So a table without rows is an empty
 * filter, whether it is new, truncated, copied by LIKE or restored without its data.  The
 * name of a constraint says that it tracks a table, and that outlasts the source.  Another
 * says that the source's key is unique.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_constraint.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "monitor/monitor.h"
#include "storage/table.h"
#include "value/value.h"

static const char *const mode_constraints[] = {[BLOOMX_KEEPS_DELETED] =
												   "bloomx_keeps_deleted",
											   [BLOOMX_COUNTS_ROWS] =
												   "bloomx_counts_rows"};

#define UNIQUE_CONSTRAINT "bloomx_is_unique"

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

/* Reads constants only, so that the owner cannot make a writer run code.  Needs a lock. */
BloomxLayout
bloomx_read_definition(Oid relid)
{
	Relation relation = table_open(relid, NoLock);
	const Node *segments = build_column_default(relation, COLUMN_ENTRY + 1);
	const FuncExpr *blank =
		(FuncExpr *) build_column_default(relation, COLUMN_FILTER + 1);

	table_close(relation, NoLock);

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
			return (BloomxLayout){.segments = (uint32) count,
								  .shape =
									  bloomx_value_shape(DatumGetFloat8(n->constvalue),
														 DatumGetFloat8(p->constvalue))};
	}
	bloomx_report_damage(relid, "The defaults of its columns do not define a filter.");
}

static bool
has_constraint(Oid relid, const char *name)
{
	return OidIsValid(get_relation_constraint_oid(relid, name, true));
}

/* Takes no lock. */
BloomxMode
bloomx_read_mode(Oid relid)
{
	for (BloomxMode mode = BLOOMX_COUNTS_ROWS; mode > BLOOMX_STANDS_ALONE; mode--)
		if (has_constraint(relid, mode_constraints[mode]))
			return mode;
	return BLOOMX_STANDS_ALONE;
}

/* Does the snapshot see the filter as tracked? */
bool
bloomx_was_tracked(Oid relid, Snapshot snapshot)
{
	foreach_ptr (HeapTupleData, row,
				 bloomx_catalog_rows(ConstraintRelationId,
									 ConstraintRelidTypidNameIndexId,
									 Anum_pg_constraint_conrelid, relid, snapshot))
		for (BloomxMode mode = BLOOMX_COUNTS_ROWS; mode > BLOOMX_STANDS_ALONE; mode--)
			if (strcmp(NameStr(((Form_pg_constraint) GETSTRUCT(row))->conname),
					   mode_constraints[mode]) == 0)
				return true;
	return false;
}

/* Only a filter that counts rows can be.  Takes no lock. */
bool
bloomx_is_unique(Oid relid)
{
	return has_constraint(relid, UNIQUE_CONSTRAINT) &&
		   bloomx_read_mode(relid) == BLOOMX_COUNTS_ROWS;
}

/* Is that a constraint which gives the table its mode, or makes it unique? */
bool
bloomx_is_mode_constraint(Oid relid, const char *name)
{
	BloomxMode mode = bloomx_read_mode(relid);

	return mode != BLOOMX_STANDS_ALONE && (strcmp(name, mode_constraints[mode]) == 0 ||
										   strcmp(name, UNIQUE_CONSTRAINT) == 0);
}

static void
set_constraint(Oid relid, const char *name, bool is_wanted)
{
	ObjectAddress constraint = {ConstraintRelationId,
								get_relation_constraint_oid(relid, name, true), 0};

	if (is_wanted && !OidIsValid(constraint.objectId))
		bloomx_run_ddl("ALTER TABLE %s ADD CONSTRAINT %s CHECK (true)",
					   bloomx_qualified_name(relid), name);
	if (is_wanted || !OidIsValid(constraint.objectId))
		return;

	/* A command would be refused by our own event trigger. */
	LockRelationOid(relid, AccessExclusiveLock);
	performDeletion(&constraint, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);

	/* The caller goes on to read the mode, which must no longer see the constraint. */
	CommandCounterIncrement();
}

/* The caller must own the table, and not have it open. */
void
bloomx_store_mode(Oid relid, BloomxMode mode)
{
	set_constraint(relid, mode_constraints[BLOOMX_KEEPS_DELETED],
				   mode == BLOOMX_KEEPS_DELETED);
	set_constraint(relid, mode_constraints[BLOOMX_COUNTS_ROWS],
				   mode == BLOOMX_COUNTS_ROWS);
}

/* With the same needs. */
void
bloomx_store_unique(Oid relid, bool is_unique)
{
	set_constraint(relid, UNIQUE_CONSTRAINT, is_unique);
}

/* Counted lists do not compress, and are read in slices. */
void
bloomx_store_storage(Oid relid)
{
	bloomx_run_ddl("ALTER TABLE %s ALTER hashes SET STORAGE EXTERNAL",
				   bloomx_qualified_name(relid));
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

	/* A table that was dropped may have had the same OID. */
	bloomx_stats_read(relid, true);
	bloomx_store_definition(relid, layout);
	bloomx_store_storage(relid);
	return relid;
}
