/*
 * load.h
 *	  Filling a filter table in bulk.
 */
#ifndef BLOOMX_TABLE_LOAD_H
#define BLOOMX_TABLE_LOAD_H

#include "datatype/timestamp.h"

#include "build/collector.h"
#include "table/handle.h"

/* Keys on their way into a filter table. */
typedef struct BloomxLoad
{
	const char *name;         /* of the table, for progress reports */
	BloomxLayout layout;      /* of the table, or another with the same routes */
	MemoryContext row_memory; /* for hashing one key; reset by bloomx_load_hash() */
	ResourceOwner owner;      /* of the temporary file */
	BloomxCollector routes;
	uint64 keys;
	TimestampTz reported_at;
} BloomxLoad;

extern void bloomx_load_init(void);
extern void bloomx_load_begin(BloomxLoad *load, Oid relid, const BloomxLayout *layout);
extern void bloomx_load_hash(BloomxLoad *load, uint64 hash);
extern uint64 bloomx_load_distinct(BloomxLoad *load);
extern void bloomx_load_write(BloomxLoad *load, BloomxHandle *handle,
							  const BloomxTable *table);
extern void bloomx_load_end(BloomxLoad *load);

#endif
