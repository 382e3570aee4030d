/*
 * collector.h
 *	  Collecting any number of hashes in bounded memory.
 */
#ifndef BLOOMX_COLLECTOR_H
#define BLOOMX_COLLECTOR_H

#include "lib/stringinfo.h"

#include "build/spool.h"
#include "core/counts.h"
#include "core/sort.h"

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

/*
 * Starts an empty collector.  It lives in `memory`, whose reset frees all that it
 * holds.
 */
extern void bloomx_collector_init(BloomxCollector *collector, MemoryContext memory,
								  int budget_kilobytes);

/*
 * Makes the collector keep repeats, and labels the hashes that follow.  The first call
 * must come before the first hash.
 */
extern void bloomx_collector_count_as(BloomxCollector *collector, uint64 label);

/* Makes room in a full buffer: grows it, drops its repeats, or turns it into a run. */
extern void bloomx_collector_make_room(BloomxCollector *collector);

/*
 * Takes a copy of partitioned hashes, which need not be aligned.  With those of
 * earlier runs, more than BLOOMX_MAX_EXACT of them must be distinct.
 */
extern void bloomx_collector_add_run(BloomxCollector *collector, const void *hashes,
									 const BloomxPartitions *partitions);

/* Describes a settled collector's runs, after moving them all to the file. */
extern void bloomx_collector_lend(BloomxCollector *collector, StringInfo description);

/* Takes on the runs that another collector has described, where they are. */
extern void bloomx_collector_borrow(BloomxCollector *collector, dsm_handle file,
									const uint8 *description, size_t size);

/*
 * Prepares for reading; adding may go on afterwards.  A settled collector has
 * either only runs, or only a buffer that is sorted and free of repeats.
 */
extern void bloomx_collector_settle(BloomxCollector *collector);

/* Forgets all hashes, and keeps the buffer. */
extern void bloomx_collector_clear(BloomxCollector *collector);

/*
 * How many partitions of something this large to take at a time, so that they
 * stay in the CPU's cache.
 */
extern int bloomx_partitions_per_part(size_t bytes);

/*
 * Shows the visitor every hash of the partitions from `first` up to `end`, a piece
 * at a time, in no order and with repeats.  The collector must be settled.
 */
extern void bloomx_collector_visit(const BloomxCollector *collector, int first, int end,
								   BloomxVisitor visitor, void *arg);

/*
 * The distinct hashes of those partitions of a settled collector, sorted, in a new
 * array.
 */
extern uint64_t *bloomx_collector_gather(const BloomxCollector *collector, int first,
										 int end, size_t *count);

/*
 * The same hashes as sorted counts.  If repeats count, an entry has a label as its
 * partition and the number of repeats as its count.  Otherwise each is BLOOMX_ONCE.
 */
extern BloomxCounts bloomx_collector_counts(const BloomxCollector *collector, int first,
											int end);

/*
 * The number of distinct hashes in a settled collector.  Past a million it is an
 * estimate, which is practically never too low and depends only on the set of
 * keys.
 */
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

#endif
