/*
 * collector.c
 *	  Collecting any number of hashes in bounded memory.
 *
 * Setting bits as rows arrive would miss the CPU cache for every key, and needs
 * the filter's size in advance.  So hashes are kept instead.  A full buffer
 * becomes a run, grouped into 256 partitions by leading bits and held in memory
 * or in the spool's file.  Reading one partition of every run then yields the
 * keys of 1/256 of the filter, a part small enough to stay in the cache.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "build/collector.h"
#include "core/host.h"

/*
 * Buffer sizes, in hashes.  A buffer grows to FREE_BUFFER whatever the budget,
 * since smaller runs would take more room to describe than to hold.
 */
#define FIRST_BUFFER 4
#define FREE_BUFFER 4096
#define LARGEST_BUFFER (4 * 1024 * 1024)
#define READ_BUFFER ((size_t) 65536)

/* This much of a filter stays in the CPU's cache while its hashes stream past. */
#define PART_BYTES ((size_t) 256 * 1024)

/* Hashes of a run that are checked for repeats. */
#define REPEAT_SAMPLE 256

/* Repeats are worth dropping if less than this share of the sample is distinct, ... */
#define REPETITIVE_SHARE 0.75

/* ... or if a partition has this many times its even share of the hashes. */
#define SWOLLEN_FACTOR 16

/* Distinct hashes are counted exactly up to here; past it the count is within 0.1%. */
#define COUNT_SAMPLE (1 << 20)

/* An estimate is raised by one part in so many, which is four of its standard errors. */
#define COUNT_MARGIN_DIVISOR 256

typedef enum FlushMode
{
	FLUSH_ALWAYS,
	FLUSH_UNLESS_REPETITIVE
} FlushMode;

typedef struct BloomxHashRun
{
	struct BloomxHashRun *next;
	uint64_t *hashes; /* NULL if in the spool's file */
	BloomxSpool *spool;
	off_t offset;
	uint64 label;
	BloomxPartitions partitions;
} BloomxHashRun;

/* Starts an empty collector.  It lives in `memory`, whose reset frees all that it holds. */
void
bloomx_collector_init(BloomxCollector *collector, MemoryContext memory,
					  int budget_kilobytes)
{
	*collector =
		(BloomxCollector){.memory = memory, .budget = (size_t) budget_kilobytes * 1024};
}

/* Half the budget is left for the copy that sorting or partitioning makes. */
static bool
budget_allows(const BloomxCollector *collector, size_t more_hashes)
{
	return bloomx_spool_of(collector->memory)->bytes_in_memory +
			   more_hashes * sizeof(uint64) <=
		   collector->budget / 2;
}

static size_t
budgeted_bytes(uint32 capacity)
{
	return capacity >= FREE_BUFFER ? capacity * sizeof(uint64) : 0;
}

static void
resize_buffer(BloomxCollector *collector, uint32 capacity)
{
	uint64_t *buffer =
		capacity > 0 ? MemoryContextAlloc(collector->memory, capacity * sizeof(uint64))
					 : NULL;

	if (Max(capacity, collector->capacity) >= FREE_BUFFER)
		bloomx_spool_of(collector->memory)->bytes_in_memory +=
			budgeted_bytes(capacity) - budgeted_bytes(collector->capacity);
	if (buffer && collector->count > 0)
		memcpy(buffer, collector->buffer, collector->count * sizeof(uint64));
	if (collector->buffer)
		pfree(collector->buffer);
	collector->buffer = buffer;
	collector->capacity = capacity;
}

static size_t
run_bytes(const BloomxHashRun *run)
{
	return run->partitions.starts[BLOOMX_PARTITIONS] * sizeof(uint64);
}

static void
link_run(BloomxCollector *collector, const BloomxHashRun *contents)
{
	BloomxHashRun *run = MemoryContextAlloc(collector->memory, sizeof(BloomxHashRun));

	*run = *contents;
	run->next = collector->runs;
	collector->runs = run;
	collector->run_hashes += run->partitions.starts[BLOOMX_PARTITIONS];
}

/*
 * Takes a copy of partitioned hashes, which need not be aligned.  With those of
 * earlier runs, more than BLOOMX_MAX_EXACT of them must be distinct.
 */
void
bloomx_collector_add_run(BloomxCollector *collector, const void *hashes,
						 const BloomxPartitions *partitions)
{
	BloomxHashRun run = {.spool = bloomx_spool_of(collector->memory),
						 .label = collector->label,
						 .partitions = *partitions};
	size_t bytes = run_bytes(&run);

	if (budget_allows(collector, bytes / sizeof(uint64)))
	{
		MemoryContext caller = MemoryContextSwitchTo(collector->memory);

		run.hashes = memcpy(bloomx_host_alloc(bytes), hashes, bytes);
		MemoryContextSwitchTo(caller);
		run.spool->bytes_in_memory += bytes;
	}
	else
		run.offset = bloomx_spool_append(run.spool, hashes, bytes);
	link_run(collector, &run);
}

/* Describes a settled collector's runs, after moving them all to the file. */
void
bloomx_collector_lend(BloomxCollector *collector, StringInfo description)
{
	Assert(collector->count == 0);
	for (BloomxHashRun *run = collector->runs; run; run = run->next)
	{
		if (run->hashes)
		{
			run->offset = bloomx_spool_append(run->spool, run->hashes, run_bytes(run));
			run->spool->bytes_in_memory -= run_bytes(run);
			pfree(run->hashes);
			run->hashes = NULL;
		}
		appendBinaryStringInfo(description, (const char *) run, sizeof(BloomxHashRun));
	}
}

/* Takes on the runs that another collector has described, where they are. */
void
bloomx_collector_borrow(BloomxCollector *collector, dsm_handle file,
						const uint8 *description, size_t size)
{
	BloomxSpool *spool = bloomx_spool_borrow(collector->memory, file);
	BloomxHashRun run;

	for (size_t at = 0; at < size; at += sizeof(run))
	{
		memcpy(&run, description + at, sizeof(run));
		run.spool = spool;
		link_run(collector, &run);
	}
}

/*
 * Would dropping repeats shrink these hashes much?  All copies of a hash share a
 * partition, so a frequent one shows as a swollen partition, and widespread
 * repeats show in any sample of partitions.
 */
static bool
seems_repetitive(const uint64_t *hashes, const BloomxPartitions *partitions)
{
	const uint32 *starts = partitions->starts;
	uint32 sample = 0;

	for (int i = 0; i < BLOOMX_PARTITIONS; i++)
	{
		if (starts[i + 1] - starts[i] >
			starts[BLOOMX_PARTITIONS] / (BLOOMX_PARTITIONS / SWOLLEN_FACTOR))
			return true;
		if (sample < REPEAT_SAMPLE)
			sample = starts[i + 1];
	}

	uint64_t *copy =
		memcpy(palloc(sample * sizeof(uint64)), hashes, sample * sizeof(uint64));
	size_t distinct = bloomx_sort_unique(copy, sample);

	pfree(copy);
	return distinct < (size_t) (sample * REPETITIVE_SHARE);
}

/* Turns the buffer into a run, and says whether it did. */
static bool
flush_buffer(BloomxCollector *collector, FlushMode mode)
{
	uint64_t *grouped = bloomx_host_alloc(collector->count * sizeof(uint64));
	BloomxPartitions partitions;

	bloomx_partition(collector->buffer, collector->count, grouped, &partitions);

	bool flushing = mode == FLUSH_ALWAYS || !seems_repetitive(grouped, &partitions);

	if (flushing)
	{
		bloomx_collector_add_run(collector, grouped, &partitions);
		collector->count = 0;
	}
	pfree(grouped);
	return flushing;
}

static void
drop_repeats(BloomxCollector *collector)
{
	collector->count = (uint32) bloomx_sort_unique(collector->buffer, collector->count);
}

/* Makes room in a full buffer: grows it, drops its repeats, or turns it into a run. */
void
bloomx_collector_make_room(BloomxCollector *collector)
{
	uint32 capacity = collector->capacity;

	if (capacity < FREE_BUFFER)
	{
		if (!collector->counts_repeats)
			drop_repeats(collector);
		if (collector->count >= capacity / 2)
			resize_buffer(collector, Max(2 * capacity, FIRST_BUFFER));
	}
	else if (capacity < LARGEST_BUFFER && budget_allows(collector, capacity))
		resize_buffer(collector, 2 * capacity);
	else if (!flush_buffer(collector, collector->counts_repeats
										  ? FLUSH_ALWAYS
										  : FLUSH_UNLESS_REPETITIVE))
	{
		drop_repeats(collector);
		if (collector->count > capacity / 2)
			flush_buffer(collector, FLUSH_ALWAYS);
	}
}

/*
 * Makes the collector keep repeats, and labels the hashes that follow.  The first call
 * must come before the first hash.
 */
void
bloomx_collector_count_as(BloomxCollector *collector, uint64 label)
{
	Assert(collector->counts_repeats || bloomx_collector_size(collector) == 0);
	if (collector->count > 0 && label != collector->label)
		flush_buffer(collector, FLUSH_ALWAYS);
	collector->counts_repeats = true;
	collector->label = label;
}

/*
 * Prepares for reading; adding may go on afterwards.  A settled collector has
 * either only runs, or only a buffer that is sorted and free of repeats.
 */
void
bloomx_collector_settle(BloomxCollector *collector)
{
	if (!collector->counts_repeats && collector->runs == NULL &&
		(collector->count <= COUNT_SAMPLE ||
		 !flush_buffer(collector, FLUSH_UNLESS_REPETITIVE)))
	{
		drop_repeats(collector);
		if (collector->count <= COUNT_SAMPLE)
			return;
	}
	if (collector->count > 0)
		flush_buffer(collector, FLUSH_ALWAYS);
	resize_buffer(collector, 0);
}

/* Forgets all hashes, and keeps the buffer. */
void
bloomx_collector_clear(BloomxCollector *collector)
{
	while (collector->runs)
	{
		BloomxHashRun *run = collector->runs;

		collector->runs = run->next;
		if (run->hashes)
		{
			run->spool->bytes_in_memory -= run_bytes(run);
			pfree(run->hashes);
		}
		else
			bloomx_spool_discard(run->spool, run_bytes(run));
		pfree(run);
	}
	collector->count = 0;
	collector->run_hashes = 0;
}

/*
 * How many partitions of something this large to take at a time, so that they
 * stay in the CPU's cache.
 */
int
bloomx_partitions_per_part(size_t bytes)
{
	int step = BLOOMX_PARTITIONS;

	while (step > 1 && bytes / BLOOMX_PARTITIONS * step > PART_BYTES)
		step /= 2;
	return step;
}

/* Where a partition starts in the sorted buffer. */
static size_t
buffer_position(const BloomxCollector *collector, int partition)
{
	if (partition == BLOOMX_PARTITIONS)
		return collector->count;
	return bloomx_lower_bound(collector->buffer, collector->count,
							  (uint64) partition << (64 - BLOOMX_PARTITION_BITS));
}

/* `piece` has room for READ_BUFFER hashes. */
static void
visit_run(const BloomxHashRun *run, int first, int end, uint64_t *piece,
		  BloomxVisitor visitor, void *arg)
{
	size_t stop = run->partitions.starts[end];

	for (size_t at = run->partitions.starts[first]; at < stop; at += READ_BUFFER)
	{
		size_t count = Min(stop - at, READ_BUFFER);

		CHECK_FOR_INTERRUPTS();
		if (!run->hashes)
			bloomx_spool_read(run->spool, run->offset + (off_t) (at * sizeof(uint64)),
							  piece, count * sizeof(uint64));
		visitor(run->hashes ? run->hashes + at : piece, count, arg);
	}
}

/*
 * Shows the visitor every hash of the partitions from `first` up to `end`, a piece
 * at a time, in no order and with repeats.  The collector must be settled.
 */
void
bloomx_collector_visit(const BloomxCollector *collector, int first, int end,
					   BloomxVisitor visitor, void *arg)
{
	Assert(first >= 0 && first <= end && end <= BLOOMX_PARTITIONS);
	Assert(collector->runs == NULL || collector->count == 0);
	if (collector->runs == NULL)
	{
		size_t start = buffer_position(collector, first);
		size_t count = buffer_position(collector, end) - start;

		if (count > 0)
			visitor(collector->buffer + start, count, arg);
		return;
	}

	uint64_t *piece = palloc(READ_BUFFER * sizeof(uint64));

	for (const BloomxHashRun *run = collector->runs; run; run = run->next)
		visit_run(run, first, end, piece, visitor, arg);
	pfree(piece);
}

/* Partitions vary in size, so their array starts with one part in so many to spare. */
#define GATHER_MARGIN_DIVISOR 16

typedef struct Gathering
{
	uint64_t *hashes;
	size_t count;
	size_t capacity;
} Gathering;

/* Grows only for distinct hashes, so a key on a billion rows costs nothing. */
static void
gather_piece(const uint64_t *hashes, size_t count, void *arg)
{
	Gathering *gathering = arg;

	if (gathering->count + count > gathering->capacity)
	{
		gathering->count = bloomx_sort_unique(gathering->hashes, gathering->count);
		gathering->capacity = Max(gathering->capacity, 2 * (gathering->count + count));
		gathering->hashes =
			repalloc_huge(gathering->hashes, gathering->capacity * sizeof(uint64));
	}
	memcpy(gathering->hashes + gathering->count, hashes, count * sizeof(uint64));
	gathering->count += count;
}

/* The distinct hashes of those partitions of a settled collector, sorted, in a new array. */
uint64_t *
bloomx_collector_gather(const BloomxCollector *collector, int first, int end,
						size_t *count)
{
	size_t expected =
		bloomx_collector_size(collector) / BLOOMX_PARTITIONS * (end - first);
	Gathering gathering = {
		.capacity = Min(expected + expected / GATHER_MARGIN_DIVISOR + BLOOMX_PARTITIONS,
						LARGEST_BUFFER)};

	gathering.hashes = bloomx_host_alloc(gathering.capacity * sizeof(uint64));
	bloomx_collector_visit(collector, first, end, gather_piece, &gathering);
	*count = bloomx_sort_unique(gathering.hashes, gathering.count);
	return gathering.hashes;
}

/* Hashes are summed so many at a time, so a key on a billion rows takes no more memory. */
#define SUMMED_AT_ONCE ((size_t) 512 * 1024)

typedef struct Summing
{
	BloomxCounts sum;
	BloomxCounts unsorted;
	size_t capacity; /* of the unsorted ones */
	bool has_labels; /* that differ */
	uint64 label;
} Summing;

static void
sum_unsorted(Summing *summing)
{
	bloomx_counts_sort(&summing->unsorted);
	bloomx_counts_absorb(&summing->sum, &summing->unsorted);
}

static void
count_piece(const uint64_t *hashes, size_t count, void *arg)
{
	Summing *summing = arg;
	BloomxCounts *unsorted = &summing->unsorted;

	if (unsorted->size + count > summing->capacity)
		sum_unsorted(summing);
	if (unsorted->hashes == NULL)
		*unsorted = bloomx_counts_alloc(summing->capacity, summing->has_labels);
	unsorted->common = (BloomxTally){summing->label, 1};
	for (size_t i = 0; unsorted->tallies && i < count; i++)
		unsorted->tallies[unsorted->size + i] = unsorted->common;
	memcpy(unsorted->hashes + unsorted->size, hashes, count * sizeof(uint64));
	unsorted->size += count;
}

/*
 * The same hashes as sorted counts.  If repeats count, an entry has a label as its
 * partition and the number of repeats as its count.  Otherwise each is BLOOMX_ONCE.
 */
BloomxCounts
bloomx_collector_counts(const BloomxCollector *collector, int first, int end)
{
	Summing summing = {.sum.common = BLOOMX_ONCE};

	if (!collector->counts_repeats)
	{
		summing.sum.hashes =
			bloomx_collector_gather(collector, first, end, &summing.sum.size);
		return summing.sum;
	}

	uint64_t *piece = palloc(READ_BUFFER * sizeof(uint64));

	Assert(collector->count == 0);
	for (const BloomxHashRun *run = collector->runs; run; run = run->next)
	{
		summing.capacity += run->partitions.starts[end] - run->partitions.starts[first];
		summing.has_labels |= run->label != collector->runs->label;
	}
	summing.capacity = Min(summing.capacity, SUMMED_AT_ONCE);
	for (const BloomxHashRun *run = collector->runs; run; run = run->next)
	{
		summing.label = run->label;
		visit_run(run, first, end, piece, count_piece, &summing);
	}
	sum_unsorted(&summing);
	pfree(piece);
	return summing.sum;
}

/*
 * The number of distinct hashes in a settled collector.  Past a million it is an
 * estimate, which is practically never too low and depends only on the set of keys.
 *
 * The first partitions are a fair sample, and the same one however the keys arrived.
 */
uint64
bloomx_collector_distinct(const BloomxCollector *collector)
{
	int step = collector->run_hashes > COUNT_SAMPLE
				   ? 1
				   : bloomx_partitions_per_part(collector->run_hashes * sizeof(uint64));
	uint64 distinct = 0;
	int seen = 0;

	if (collector->runs == NULL)
		return collector->count;
	for (; seen < BLOOMX_PARTITIONS && distinct <= COUNT_SAMPLE; seen += step)
	{
		size_t count;

		pfree(bloomx_collector_gather(collector, seen, seen + step, &count));
		distinct += count;
	}
	if (seen == BLOOMX_PARTITIONS)
		return distinct;

	uint64 estimate = distinct * BLOOMX_PARTITIONS / seen;

	return estimate + estimate / COUNT_MARGIN_DIVISOR;
}
