/*
 * collector.h
 *	  Collecting any number of hashes in bounded memory.
 */
#ifndef BLOOMX_BUILD_COLLECTOR_H
#define BLOOMX_BUILD_COLLECTOR_H

#include "lib/ilist.h"
#include "lib/stringinfo.h"
#include "storage/dsm.h"
#include "storage/fd.h"
#include "utils/resowner.h"

#include "core/counts.h"
#include "core/filter.h"
#include "core/sort.h"

typedef struct BloomxSpool
{
	size_t bytes_in_memory; /* kept up to date by the collectors */
	bool may_be_lent;       /* set before the first append */

	/* private */
	MemoryContext memory;
	MemoryContextCallback on_reset;
	dlist_node node;
	bool is_borrowed;
	ResourceOwner owner;  /* NULL unless the file is open */
	dsm_segment *segment; /* keeps a shared file in being, or is NULL */
	File file;
	off_t end;
	size_t bytes_in_use; /* of the file */
} BloomxSpool;

/* spool.c */
extern void bloomx_spool_init(void);
extern BloomxSpool *bloomx_spool_of(MemoryContext memory);
extern off_t bloomx_spool_append(BloomxSpool *spool, const void *data, size_t size);
extern void bloomx_spool_discard(BloomxSpool *spool, size_t size);
extern void bloomx_spool_read(const BloomxSpool *spool, off_t offset, void *data,
							  size_t size);
extern dsm_handle bloomx_spool_handle(const BloomxSpool *spool);
extern BloomxSpool *bloomx_spool_borrow(MemoryContext memory, dsm_handle handle);
extern void bloomx_spool_await_borrower(const BloomxSpool *spool);

typedef struct BloomxCollector
{
	MemoryContext memory;
	size_t budget; /* bytes, for all collectors in that context together */
	uint64_t *buffer;
	uint32 count;
	uint32 capacity;
	struct BloomxHashRun *runs; /* unless repeats count, more than 64 distinct hashes */
	uint64 run_hashes;
	bool counts_repeats;
	uint64 label; /* of the hashes in the buffer */
} BloomxCollector;

/* Is shown some hashes, which last only until it returns. */
typedef void (*BloomxVisitor)(const uint64_t *hashes, size_t count, void *arg);
/* collector.c */
extern void bloomx_collector_init(BloomxCollector *collector, MemoryContext memory,
								  int budget_kilobytes);
extern void bloomx_collector_count_as(BloomxCollector *collector, uint64 label);
extern void bloomx_collector_make_room(BloomxCollector *collector);
extern void bloomx_collector_add_run(BloomxCollector *collector, const void *hashes,
									 const BloomxPartitions *partitions);
extern void bloomx_collector_lend(BloomxCollector *collector, StringInfo description);
extern void bloomx_collector_borrow(BloomxCollector *collector, dsm_handle file,
									const uint8 *description, size_t size);
extern void bloomx_collector_settle(BloomxCollector *collector);
extern void bloomx_collector_clear(BloomxCollector *collector);
extern int bloomx_partitions_per_part(size_t bytes);
extern void bloomx_collector_visit(const BloomxCollector *collector, int first, int end,
								   BloomxVisitor visitor, void *arg);
extern uint64_t *bloomx_collector_gather(const BloomxCollector *collector, int first,
										 int end, size_t *count);
extern BloomxCounts bloomx_collector_counts(const BloomxCollector *collector, int first,
											int end);
extern uint64 bloomx_collector_distinct(const BloomxCollector *collector);

/* How many hashes are held, some of which may be repeats. */
static inline uint64
bloomx_collector_size(const BloomxCollector *collector)
{
	return collector->count + collector->run_hashes;
}

/* Adds a hash.  That ends a collector's being settled. */
static inline void
bloomx_collector_add(BloomxCollector *collector, uint64 hash)
{
	if (unlikely(collector->count == collector->capacity))
		bloomx_collector_make_room(collector);
	collector->buffer[collector->count++] = hash;
}

/* list.c */
extern void bloomx_build_list(BloomxFilter *list, BloomxCollector *collector,
							  BloomxKeyType key_type);

#endif
