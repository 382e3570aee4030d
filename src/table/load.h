/*
 * load.h
 *	  Collecting keys in bulk, and giving them out segment by segment.
 */
#ifndef BLOOMX_TABLE_LOAD_H
#define BLOOMX_TABLE_LOAD_H

#include "datatype/timestamp.h"

#include "build/collector.h"
#include "table/handle.h"

/* Keys on their way into a filter table. */
typedef struct BloomxLoad
{
	const char *name;             /* of the table, for progress reports */
	BloomxLayout layout;          /* of the table, or another with the same routes */
	MemoryContext scratch_memory; /* for one key or one segment; its user resets it */
	ResourceOwner owner;          /* of the temporary file */
	BloomxCollector routes;
	uint64 keys;
	TimestampTz reported_at;

	int next_part; /* of the collector's */
	BloomxCounts gathered;
	BloomxCounts untaken; /* the end of those */
} BloomxLoad;

extern void bloomx_load_init(void);
extern void bloomx_load_begin(BloomxLoad *load, Oid relid, const BloomxLayout *layout);
extern void bloomx_load_count_as(BloomxLoad *load, uint64 partition);
extern BloomxCounts bloomx_load_take(BloomxLoad *load, const BloomxLayout *layout,
									 int32 segment);
extern void bloomx_load_hashes(BloomxLoad *load, const uint64_t *hashes, size_t count);
extern uint64 bloomx_load_distinct(BloomxLoad *load);
extern void bloomx_load_write(BloomxLoad *load, BloomxHandle *handle,
							  const BloomxTable *table);
extern void bloomx_load_end(BloomxLoad *load);

#endif
