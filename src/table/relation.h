/*
 * relation.h
 *	  Opening a filter table: who may, whether it is one, and its locks.
 */
#ifndef BLOOMX_TABLE_RELATION_H
#define BLOOMX_TABLE_RELATION_H

#include "utils/acl.h"
#include "utils/rel.h"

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
	Relation relation;
	Relation primary_key; /* NULL while a restore has yet to build it */
	List *indexes;
	bool is_for_writing;
} BloomxTable;

/* The locks within a filter table.  The README says what each protects. */
typedef enum BloomxLock
{
	BLOOMX_LOCK_APPEND = 1,
	BLOOMX_LOCK_MERGE,
	BLOOMX_LOCK_FOLD,
	BLOOMX_LOCK_FORGET
} BloomxLock;

extern void bloomx_check_owner(Oid relid);
extern void bloomx_check_access(Oid relid, AclMode rights);
extern bool bloomx_is_distributed(Oid relid);
extern void bloomx_check_not_distributed(Oid relid);
extern bool bloomx_is_filter_table(Relation relation);
extern Oid bloomx_extension_schema(Oid filter_table);
extern void bloomx_table_open(BloomxTable *table, Oid relid, LOCKMODE lock);
extern void bloomx_table_close(BloomxTable *table);

extern void bloomx_lock(const BloomxTable *table, BloomxLock lock, LOCKMODE mode);
extern bool bloomx_try_lock(const BloomxTable *table, BloomxLock lock, LOCKMODE mode);
extern void bloomx_unlock(const BloomxTable *table, BloomxLock lock, LOCKMODE mode);

extern void bloomx_report_damage(Oid relid, const char *detail) __attribute__((noreturn));
extern void bloomx_report_concurrent_change(Oid relid) __attribute__((noreturn));

#endif
