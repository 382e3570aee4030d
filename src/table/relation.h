/*
 * relation.h
 *	  Opening a filter table: whether it is one that bloomx can use, and its indexes.
 */
#ifndef BLOOMX_TABLE_RELATION_H
#define BLOOMX_TABLE_RELATION_H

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

extern bool bloomx_is_distributed(Oid relid);
extern void bloomx_check_not_distributed(Oid relid);
extern bool bloomx_is_filter_table(Relation relation);
extern bool bloomx_table_exists(Oid relid);
extern bool bloomx_is_dropped(Oid filter_table);
extern Oid bloomx_extension_schema(Oid filter_table);
extern void bloomx_table_open(BloomxTable *table, Oid relid, LOCKMODE lock);
extern void bloomx_table_close(BloomxTable *table);

extern void bloomx_report_damage(Oid relid, const char *detail) __attribute__((noreturn));
extern void bloomx_report_concurrent_change(Oid relid) __attribute__((noreturn));

#endif
