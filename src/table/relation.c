/*
 * relation.c
 *	  Opening a filter table: who may, and whether it is one.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "table/relation.h"

void
bloomx_report_damage_by_oid(Oid relid, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("filter table \"%s\" is damaged", get_rel_name(relid)),
			errdetail("%s", detail),
			errhint(
				"If it tracks a table, call bloom_rebuild(). Otherwise restore it, or create and load it again."));
}

void
bloomx_report_damage(const BloomxTable *table, const char *detail)
{
	bloomx_report_damage_by_oid(RelationGetRelid(table->relation), detail);
}

void
bloomx_report_concurrent_change(const BloomxTable *table)
{
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not serialize access due to concurrent update of filter table \"%s\"",
				   RelationGetRelationName(table->relation)),
			errhint("The transaction might succeed if retried."));
}

/* Any number can be cast to regclass. */
static void
check_exists(Oid relid)
{
	if (get_rel_relkind(relid) == '\0')
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
}

void
bloomx_check_owner(Oid relid)
{
	check_exists(relid);
	if (!object_ownercheck(RelationRelationId, relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(relid));
}

/* For functions that users call.  Triggers act for the table's owner, unchecked. */
void
bloomx_check_access(Oid relid, AclMode rights)
{
	check_exists(relid);
	if (pg_class_aclmask(relid, GetUserId(), rights, ACLMASK_ALL) != rights)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relid));
	if (check_enable_rls(relid, InvalidOid, false) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("row-level security is not supported on filter table \"%s\"",
					   get_rel_name(relid)),
				errdetail("A hidden row would make keys look new."),
				errhint("Control access with GRANT."));
}

/* Only a superuser can make a base type, so the name cannot be faked. */
static bool
is_bloom_type(Oid type)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));

	if (!HeapTupleIsValid(tuple))
		return false;

	Form_pg_type form = (Form_pg_type) GETSTRUCT(tuple);
	bool is_bloom = form->typtype == TYPTYPE_BASE && form->typlen == -1 &&
					!OidIsValid(form->typelem) &&
					strcmp(NameStr(form->typname), "bloom") == 0;

	ReleaseSysCache(tuple);
	return is_bloom;
}

static bool
has_filter_columns(Relation relation)
{
	static const char *const names[COLUMNS] = {"segment",  "bucket", "entry",
											   "checksum", "filter", "hashes"};
	static const Oid types[COLUMNS] = {INT4OID, INT4OID,    INT8OID,
									   INT8OID, InvalidOid, BYTEAOID};
	TupleDesc columns = RelationGetDescr(relation);

	if (relation->rd_rel->relkind != RELKIND_RELATION ||
		relation->rd_rel->relam != HEAP_TABLE_AM_OID || columns->natts != COLUMNS ||
		!OidIsValid(relation->rd_rel->reltoastrelid))
		return false;
	for (int i = 0; i < COLUMNS; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);

		if (strcmp(NameStr(column->attname), names[i]) != 0 ||
			(i == COLUMN_FILTER ? !is_bloom_type(column->atttypid)
								: column->atttypid != types[i]))
			return false;
	}
	return true;
}

static bool
is_like_primary_key(Relation index)
{
	Form_pg_index form = index->rd_index;

	if (index->rd_rel->relam != BTREE_AM_OID || form->indnatts != KEY_COLUMNS ||
		form->indnkeyatts != KEY_COLUMNS || form->indisexclusion || !form->indimmediate ||
		RelationGetIndexPredicate(index) != NIL)
		return false;
	for (int i = 0; i < KEY_COLUMNS; i++)
		if (form->indkey.values[i] != i + 1)
			return false;
	return true;
}

/* There is a second index while REINDEX CONCURRENTLY runs. */
static void
open_indexes(BloomxTable *table, LOCKMODE lock)
{
	ListCell *cell;

	foreach (cell, RelationGetIndexList(table->relation))
	{
		Relation index = index_open(lfirst_oid(cell),
									lock == AccessShareLock ? lock : RowExclusiveLock);

		if (lock != AccessShareLock && !is_like_primary_key(index))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("filter table \"%s\" cannot have index \"%s\"",
						   RelationGetRelationName(table->relation),
						   RelationGetRelationName(index)),
					errhint("Drop the index: only the primary key is kept up to date."));
		table->indexes = index->rd_index->indisprimary ? lcons(index, table->indexes)
													   : lappend(table->indexes, index);
	}
	if (table->indexes == NIL ||
		!((Relation) linitial(table->indexes))->rd_index->indisprimary ||
		!is_like_primary_key(linitial(table->indexes)))
		bloomx_report_damage(table,
							 "It lacks its primary key on (segment, bucket, entry).");
}

/*
 * Readers give their snapshot.  Writers give NULL, and see the latest committed
 * rows along with those of transactions in progress.  Locks stay until the
 * transaction ends.
 */
void
bloomx_table_open(BloomxTable *table, Oid relid, LOCKMODE lock, Snapshot snapshot)
{
	*table = (BloomxTable){.relation = relation_open(relid, lock),
						   .snapshot = snapshot ? snapshot : &table->dirty};
	InitDirtySnapshot(table->dirty);
	if (!has_filter_columns(table->relation))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a filter table",
					   RelationGetRelationName(table->relation)),
				errdetail("It is not a table with the columns that bloomx gives one."),
				errhint("Name a table made by bloom_create_table() or bloom_track()."));
	if (RELATION_IS_OTHER_TEMP(table->relation))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot access temporary tables of other sessions"));
	if (!RelationIsPermanent(table->relation) && RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot access temporary or unlogged relations during recovery"));
	open_indexes(table, lock);
	table->slot = table_slot_create(table->relation, NULL);
}

/* Ends the scan, so that its pins hold up neither VACUUM nor pruning. */
void
bloomx_table_release_pages(BloomxTable *table)
{
	ExecClearTuple(table->slot);
	if (table->scan)
		index_endscan(table->scan);
	table->scan = NULL;
}

void
bloomx_table_close(BloomxTable *table)
{
	ListCell *cell;

	bloomx_table_release_pages(table);
	ExecDropSingleTupleTableSlot(table->slot);
	foreach (cell, table->indexes)
		index_close(lfirst(cell), NoLock);
	relation_close(table->relation, NoLock);
}
