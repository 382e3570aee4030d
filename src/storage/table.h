/*
 * table.h
 *	  A filter table as a relation: opening it, its locks, and what its schema says.
 */
#ifndef BLOOMX_STORAGE_TABLE_H
#define BLOOMX_STORAGE_TABLE_H

#include "catalog.h"
#include "storage/layout.h"

enum
{
	COLUMN_SEGMENT,
	COLUMN_BUCKET,
	COLUMN_ENTRY,
	COLUMN_CHECKSUM,
	COLUMN_FILTER,
	COLUMN_HASHES,
	COLUMNS,
	KEY_COLUMNS = COLUMN_CHECKSUM
};

typedef struct BloomxTable
{
	Oid relid;
	Relation relation;
	Relation primary_key; /* NULL while a restore has yet to build it */
	List *indexes;
	bool is_for_writing;
	Snapshot snapshot; /* under which its rows are read; registered while it is open */
} BloomxTable;

/* The locks within a filter table.  src/xact/README says what each protects. */
typedef enum BloomxLock
{
	BLOOMX_LOCK_NEW_MARKER = 1,
	BLOOMX_LOCK_MERGE,
	BLOOMX_LOCK_FOLD,
	BLOOMX_LOCK_REPAIR,
	BLOOMX_LOCK_MARKERS,
	BLOOMX_LOCK_TRIGGERS,
	BLOOMX_LOCK_RESTORE
} BloomxLock;

typedef enum BloomxMode
{
	BLOOMX_STANDS_ALONE,
	BLOOMX_KEEPS_DELETED, /* it has every key that has entered its source */
	BLOOMX_COUNTS_ROWS    /* it has the keys that its source has */
} BloomxMode;

/* table.c */
extern void bloomx_report_damage(Oid relid, const char *detail) __attribute__((noreturn));
extern void bloomx_report_own_change(Oid relid, const char *detail)
	__attribute__((noreturn));
extern void bloomx_report_concurrent_change(Oid relid) __attribute__((noreturn));
extern bool bloomx_is_distributed(Oid relid);
extern void bloomx_check_not_distributed(Oid relid);
extern bool bloomx_is_filter_table(Oid relid);
extern Oid bloomx_extension_schema(Oid filter_table);
extern Oid bloomx_own_function(Oid filter, const char *name, const Oid *types, int count);
extern void bloomx_table_open(BloomxTable *table, Oid relid, LOCKMODE lock,
							  Snapshot snapshot);
extern void bloomx_table_refresh(BloomxTable *table);
extern void bloomx_table_close(BloomxTable *table);
extern void bloomx_lock(Oid relid, BloomxLock lock, LOCKMODE mode);
extern bool bloomx_try_lock(Oid relid, BloomxLock lock, LOCKMODE mode);
extern void bloomx_unlock(Oid relid, BloomxLock lock, LOCKMODE mode);
extern void bloomx_lock_for_session(Oid relid, BloomxLock lock);
extern bool bloomx_is_locked(Oid relid, BloomxLock lock);

/* definition.c */
extern Oid bloomx_create_relation(Oid extension_schema, Oid schema, const char *name,
								  bool is_unlogged, const BloomxLayout *layout);
extern void bloomx_store_definition(Oid relid, const BloomxLayout *layout);
extern BloomxLayout bloomx_read_definition(Oid relid);
extern void bloomx_store_mode(Oid relid, BloomxMode mode);
extern BloomxMode bloomx_read_mode(Oid relid);
extern bool bloomx_was_tracked(Oid relid, Snapshot snapshot);
extern void bloomx_store_unique(Oid relid, bool is_unique);
extern bool bloomx_is_unique(Oid relid);
extern bool bloomx_is_mode_constraint(Oid relid, const char *name);
extern void bloomx_store_storage(Oid relid);

#endif
