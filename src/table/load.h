/*
 * load.h
 *	  Emptying a filter table, and filling it in bulk.
 */
#ifndef BLOOMX_TABLE_LOAD_H
#define BLOOMX_TABLE_LOAD_H

#include "datatype/timestamp.h"

#include "build/collector.h"
#include "table/layout.h"

/* Keys on their way into a filter table. */
typedef struct BloomxLoad
{
	const char *name;         /* of the table, for progress reports */
	MemoryContext row_memory; /* for hashing one key; reset by bloomx_load_hash() */
	ResourceOwner owner;      /* of the temporary file */
	BloomxCollector routes;
	uint64 keys;
	TimestampTz reported_at;
} BloomxLoad;

extern void bloomx_load_init(void);
extern void bloomx_load_begin(BloomxLoad *load, const char *name);
extern void bloomx_load_hash(BloomxLoad *load, uint64 hash);
extern void bloomx_load_finish(BloomxLoad *load, Oid relid, BloomxKeyType key_type);
extern void bloomx_reset_table(Oid relid, const BloomxLayout *layout, bool keep_size);

#endif
