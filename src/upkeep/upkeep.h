/*
 * upkeep.h
 *	  Keeping the log short, and work on all the keys of a filter table.
 */
#ifndef BLOOMX_UPKEEP_UPKEEP_H
#define BLOOMX_UPKEEP_UPKEEP_H

#include "build/collector.h"
#include "xact/handle.h"

/* fold.c, all of which needs BLOOMX_LOCK_FOLD */
extern bool bloomx_head_is_too_new(const BloomxHead *head);
extern bool bloomx_space_is_held(const BloomxTable *table, const BloomxHead *head);
extern bool bloomx_add_to_bits(BloomxFilter *result, const BloomxLayout *layout,
							   BloomxReader *base, BloomxCounts *routes);
extern void bloomx_rewrite_segment(const BloomxTable *table, BloomxHead *head,
								   const BloomxSegment *segment, const BloomxCounts *more,
								   const BloomxLiveSet *live);
extern void bloomx_split_segments(BloomxTable *table, BloomxHead *head, uint64 more_keys);
extern void bloomx_fold(BloomxTable *table, BloomxHead *head, const BloomxRuns *runs);

/* merge.c */
extern void bloomx_do_upkeep(BloomxHandle *handle, bool is_between_statements);

/* commit.c */
extern void bloomx_commit_init(void);
extern void bloomx_before_commit(BloomxPhase phase);

/* Call between the keys of a large change, while holding no lock that a claimer waits for. */
static inline void
bloomx_do_upkeep_if_due(BloomxHandle *handle)
{
	if (unlikely(handle->needs_upkeep) && bloomx_phase == BLOOMX_RUNNING)
		bloomx_do_upkeep(handle, false);
}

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

/* A pass over the segments, each with its share of the log and of our pending changes. */
typedef struct BloomxWalk
{
	BloomxSegment segment;
	bool has_base; /* which only damage can take away */

	/* private */
	const BloomxTable *table;
	const BloomxHead *head;
	bool allows_damage;
	uint32 place;
	BloomxCounts unfolded; /* for the segments to come */
	BloomxCounts share;    /* of those, for this segment */
	MemoryContext memory;
	MemoryContext caller;
} BloomxWalk;

/* What a refill does with the keys that the table has. */
typedef enum BloomxOldKeys
{
	BLOOMX_DISCARD_KEYS,
	BLOOMX_KEEP_KEYS,      /* damage is an error */
	BLOOMX_KEEP_SOUND_KEYS /* damage is a warning, and its keys are lost */
} BloomxOldKeys;

typedef struct BloomxRefill
{
	BloomxTable table;   /* with the snapshot whose rows have been deleted */
	BloomxLoad load;     /* takes the new keys, which are hashed with its layout's seed */
	bool keeps_layout;   /* since Bloom bits are kept */
	bool has_new_stamps; /* for the caller to set */
	BloomxHead old;      /* without metadata if that was missing or damaged */
} BloomxRefill;

/* Numbers of keys whose count is too low, and too high. */
typedef struct BloomxDifference
{
	int64 missing;
	int64 extra;
} BloomxDifference;

/* load.c */
extern void bloomx_load_init(void);
extern void bloomx_load_begin(BloomxLoad *load, Oid relid, const BloomxLayout *layout);
extern void bloomx_load_hashes(const uint64_t *hashes, size_t count, void *load);
extern uint64 bloomx_load_distinct(BloomxLoad *load);
extern BloomxCounts bloomx_load_take(BloomxLoad *load, const BloomxLayout *layout,
									 int32 segment);
extern void bloomx_load_write(BloomxLoad *load, BloomxTable *table);
extern void bloomx_load_end(BloomxLoad *load);

/* walk.c */
extern BloomxWalk bloomx_walk_begin(const BloomxTable *table, const BloomxHead *head,
									bool allows_damage);
extern bool bloomx_walk_next(BloomxWalk *walk);
extern BloomxReader *bloomx_walk_bits(const BloomxWalk *walk);
extern BloomxCounts bloomx_walk_counts(const BloomxWalk *walk);
extern bool bloomx_find_repeat(const BloomxTable *table, const BloomxHead *head,
							   const BloomxLiveSet *live, uint64 *hash);
extern BloomxSummary bloomx_summarize_table(const BloomxTable *table,
											const BloomxHead *head,
											const BloomxLiveSet *live);

/* refill.c */
extern void bloomx_note_rows_read(Oid filter, Oid table, Snapshot snapshot);
extern void bloomx_refill_begin(BloomxRefill *refill, Oid relid,
								const BloomxLayout *layout, BloomxOldKeys old_keys,
								const BloomxLiveSet *live);
extern void bloomx_refill_end(BloomxRefill *refill, const BloomxLayout *layout);
extern void bloomx_compact(Oid relid, const BloomxLiveSet *live);
extern bool bloomx_lay_out(Oid relid, BloomxKeyType key_type);

/* verify.c */
extern void bloomx_verify_rows(BloomxHead *head, const BloomxTable *table);
extern BloomxDifference bloomx_compare(const BloomxTable *table, const BloomxHead *head,
									   BloomxLoad *source, const BloomxLiveSet *live);

#endif
