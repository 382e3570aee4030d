/*
 * relation.h
 *	  Opening a filter table: who may, and whether it is one.
 */
#ifndef BLOOMX_TABLE_RELATION_H
#define BLOOMX_TABLE_RELATION_H

#include "access/genam.h"
#include "executor/tuptable.h"
#include "utils/acl.h"
#include "utils/rel.h"

#include "table/layout.h"

#define BLOOMX_TABLE_COLUMNS                                                             \
	"segment integer, bucket integer, entry bigint, checksum bigint NOT NULL, "          \
	"filter %s.bloom, hashes bytea, PRIMARY KEY (segment, bucket, entry)"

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
	BloomxLayout layout; /* set by bloomx_read_layout() */

	/* private */
	List *indexes; /* the primary key first */
	Snapshot snapshot;
	SnapshotData dirty;
	BlockNumber blocks; /* the heap has at least so many */
	IndexScanDesc scan;
	TupleTableSlot *slot;
} BloomxTable;

extern void bloomx_check_owner(Oid relid);
extern void bloomx_check_access(Oid relid, AclMode rights);
extern void bloomx_table_open(BloomxTable *table, Oid relid, LOCKMODE lock,
							  Snapshot snapshot);
extern void bloomx_table_release_pages(BloomxTable *table);
extern void bloomx_table_close(BloomxTable *table);
extern void bloomx_report_damage(const BloomxTable *table, const char *detail);
extern void bloomx_report_damage_by_oid(Oid relid, const char *detail);
extern void bloomx_report_concurrent_change(const BloomxTable *table);

#endif
