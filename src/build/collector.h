/*
 * collector.h
 *	  Collecting any number of hashes in bounded memory.
 */
#ifndef BLOOMX_COLLECTOR_H
#define BLOOMX_COLLECTOR_H

#include "lib/stringinfo.h"

#include "build/spool.h"
#include "core/sort.h"

typedef struct BloomxCollector
{
	MemoryContext memory;
	size_t budget; /* bytes, for all collectors in that context together */
	uint64_t *buffer;
	uint32 count;
	uint32 capacity;
	struct BloomxRun *runs; /* if any, they hold more than 64 distinct hashes */
	uint64 run_hashes;
} BloomxCollector;

typedef void (*BloomxVisitor)(const uint64_t *hashes, size_t count, void *arg);

extern void bloomx_collector_init(BloomxCollector *collector, MemoryContext memory,
								  int budget_kilobytes);
extern void bloomx_collector_make_room(BloomxCollector *collector);
extern void bloomx_collector_add_run(BloomxCollector *collector, const void *hashes,
									 const BloomxPartitions *partitions);
extern void bloomx_collector_lend(BloomxCollector *collector, StringInfo description);
extern void bloomx_collector_borrow(BloomxCollector *collector, dsm_handle file,
									const uint8 *description, size_t size);
extern void bloomx_collector_settle(BloomxCollector *collector);
extern void bloomx_collector_clear(BloomxCollector *collector);

extern int bloomx_partitions_per_part(size_t bytes);

/* These need a settled collector, and cover the partitions from `first` up to `end`. */
extern void bloomx_collector_visit(const BloomxCollector *collector, int first, int end,
								   BloomxVisitor visitor, void *arg);
extern uint64_t *bloomx_collector_gather(const BloomxCollector *collector, int first,
										 int end, size_t *count);
extern uint64 bloomx_collector_distinct(const BloomxCollector *collector);

/* How many hashes are held, some of which may be repeats. */
static inline uint64
bloomx_collector_size(const BloomxCollector *collector)
{
	return collector->count + collector->run_hashes;
}

static inline void
bloomx_collector_add(BloomxCollector *collector, uint64 hash)
{
	if (unlikely(collector->count == collector->capacity))
		bloomx_collector_make_room(collector);
	collector->buffer[collector->count++] = hash;
}

#endif
