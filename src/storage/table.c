/*
 * table.c
 *	  Opening and locking a filter table.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_am.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "statement.h"
#include "storage/table.h"

/* `detail` is a sentence on what is wrong. */
void
bloomx_report_damage(Oid relid, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("filter table \"%s\" is damaged", get_rel_name(relid)),
			errdetail("%s", detail),
			errhint(
				"If it tracks a table, call bloom_repair(). Otherwise restore it, or create and load it again."));
}

/* For a query whose snapshot is too old for what its own transaction has done since. */
void
bloomx_report_own_change(Oid relid, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("filter table \"%s\" has changed too much since this query began",
				   get_rel_name(relid)),
			errdetail_internal("%s", detail),
			errhint("Finish the query or cursor before that, or start it afterwards."));
}

/* For a transaction whose snapshot is too old for what it asks. */
void
bloomx_report_concurrent_change(Oid relid)
{
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not serialize access due to concurrent update of filter table \"%s\"",
				   get_rel_name(relid)),
			errhint("The transaction might succeed if retried."));
}

/*
 * Citus keeps the rows of a table that it manages in other tables, and leaves an
 * empty one under its name.  bloomx would read and write that empty one.
 */
bool
bloomx_is_distributed(Oid relid)
{
	Oid catalog = get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE);

	return OidIsValid(catalog) &&
		   bloomx_catalog_rows(catalog, InvalidOid, get_attnum(catalog, "logicalrelid"),
							   relid, NULL) != NIL;
}

void
bloomx_check_not_distributed(Oid relid)
{
	if (bloomx_is_distributed(relid))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("table \"%s\" is managed by Citus", get_rel_name(relid)),
				errdetail("A filter table, and a table that one tracks, must be local."),
				errhint(
					"Call undistribute_table(), or keep a bloom value in a reference table."));
}

/* Only a superuser can make a base type, so the name cannot be faked. */
static bool
is_bloom_type(Oid type)
{
	FormData_pg_type form = bloomx_type_row(type);

	return form.typtype == TYPTYPE_BASE && form.typlen == -1 &&
		   !OidIsValid(form.typelem) && strcmp(NameStr(form.typname), "bloom") == 0;
}

/* Is this a plain table with the columns that bloomx gives a filter table? */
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

/* False also if it is gone, or has lost a column to DROP EXTENSION ... CASCADE. */
bool
bloomx_is_filter_table(Oid relid)
{
	Relation relation = try_relation_open(relid, AccessShareLock);
	bool is_filter_table = relation && has_filter_columns(relation);

	if (relation)
		relation_close(relation, NoLock);
	return is_filter_table;
}

/* Where bloomx is installed, going by the type of a filter table's column. */
Oid
bloomx_extension_schema(Oid filter_table)
{
	return bloomx_type_row(get_atttype(filter_table, COLUMN_FILTER + 1)).typnamespace;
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
open_indexes(BloomxTable *table)
{
	foreach_oid (index_id, RelationGetIndexList(table->relation))
	{
		Relation index = index_open(index_id, table->is_for_writing ? RowExclusiveLock
																	: AccessShareLock);
		bool is_usable = is_like_primary_key(index);

		if (table->is_for_writing && !is_usable)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("filter table \"%s\" cannot have index \"%s\"",
						   RelationGetRelationName(table->relation),
						   RelationGetRelationName(index)),
					errhint("Drop the index: only the primary key is kept up to date."));
		if (is_usable && index->rd_index->indisprimary && index->rd_index->indisvalid)
			table->primary_key = index;
		table->indexes = lappend(table->indexes, index);
	}
}

/*
 * Readers give AccessShareLock, and writers a stronger lock.  It stays until the
 * transaction ends.  Without a snapshot, the latest is taken once the lock is held, or a
 * rewrite that we waited for could hide the rows.  Checks no rights.
 */
void
bloomx_table_open(BloomxTable *table, Oid relid, LOCKMODE lock, Snapshot snapshot)
{
	*table = (BloomxTable){.relid = relid, .relation = try_relation_open(relid, lock)};
	if (table->relation == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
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
	table->is_for_writing = lock != AccessShareLock;
	open_indexes(table);
	table->snapshot = snapshot ? RegisterSnapshot(snapshot) : bloomx_latest_snapshot();
}

/* Moves a writer on to the latest snapshot, which also sees all that it has written. */
void
bloomx_table_refresh(BloomxTable *table)
{
	UnregisterSnapshot(table->snapshot);
	CommandCounterIncrement();
	table->snapshot = bloomx_latest_snapshot();
}

/*
 * Keeps the table's lock.  A reader's locks on the indexes go, or its later write would
 * deadlock with REINDEX.
 */
void
bloomx_table_close(BloomxTable *table)
{
	UnregisterSnapshot(table->snapshot);
	foreach_ptr (RelationData, index, table->indexes)
		index_close(index, table->is_for_writing ? NoLock : AccessShareLock);
	relation_close(table->relation, NoLock);
}

/*
 * In pg_locks these are locks on objects, with the table's OID and the lock's number.
 * The one that outlasts transactions is advisory, since only those end with a connection.
 * SQL cannot name it: its own advisory locks have 1 or 2 in the last field.
 */
static const LOCKTAG *
tag_for(LOCKTAG *tag, Oid relid, BloomxLock lock)
{
	if (lock == BLOOMX_LOCK_RESTORE)
		SET_LOCKTAG_ADVISORY(*tag, MyDatabaseId, RelationRelationId, relid, lock);
	else
		SET_LOCKTAG_OBJECT(*tag, MyDatabaseId, RelationRelationId, relid, lock);
	return tag;
}

/* The lock stays until bloomx_unlock(), or else until the transaction ends. */
void
bloomx_lock(Oid relid, BloomxLock lock, LOCKMODE mode)
{
	(void) LockAcquire(tag_for(&(LOCKTAG){0}, relid, lock), mode, false, false);
}

/* As bloomx_lock(), but returns false instead of waiting. */
bool
bloomx_try_lock(Oid relid, BloomxLock lock, LOCKMODE mode)
{
	return LockAcquire(tag_for(&(LOCKTAG){0}, relid, lock), mode, false, true) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

void
bloomx_unlock(Oid relid, BloomxLock lock, LOCKMODE mode)
{
	LockRelease(tag_for(&(LOCKTAG){0}, relid, lock), mode, false);
}

/* Takes the lock until the connection ends, in a mode that many can share. */
void
bloomx_lock_for_session(Oid relid, BloomxLock lock)
{
	(void) LockAcquire(tag_for(&(LOCKTAG){0}, relid, lock), RowExclusiveLock, true,
					   false);
}

/* Does another connection hold the lock exclusively, or any hold it for its session? */
bool
bloomx_is_locked(Oid relid, BloomxLock lock)
{
	if (!bloomx_try_lock(relid, lock, ShareLock))
		return true;
	bloomx_unlock(relid, lock, ShareLock);
	return bloomx_lock_is_held(tag_for(&(LOCKTAG){0}, relid, lock), RowExclusiveLock);
}

/* The function bloom_<name> beside a filter table.  It is an error if there is none yet. */
Oid
bloomx_own_function(Oid filter, const char *name, const Oid *types, int count)
{
	Oid function =
		bloomx_find_function(bloomx_extension_schema(filter), psprintf("bloom_%s", name),
							 psprintf("bloomx_%s", name), types, count);

	if (!OidIsValid(function))
		bloomx_report_old_extension();
	return function;
}
