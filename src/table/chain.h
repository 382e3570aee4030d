/*
 * chain.h
 *	  The log and each segment are chains: runs of keys, each overriding those before it.
 */
#ifndef BLOOMX_TABLE_CHAIN_H
#define BLOOMX_TABLE_CHAIN_H

#include "table/layout.h"
#include "table/pending.h"
#include "table/rows.h"
#include "value/reader.h"

typedef struct BloomxRun
{
	int64 entry;
	int64 last_entry; /* of the runs that were merged into it, or its own */
	bool removes;     /* its keys are absent, instead of present */
	bool is_free;     /* it can be merged without waiting */
	bool follows_gap; /* a foreign run comes before it, so it cannot be merged with the
						 last */
	size_t bytes;
	size_t hash_count; /* 0 in a base of Bloom bits */
	BloomxReader *reader;
	TransactionId writer;
	ItemPointerData tid;
} BloomxRun;

typedef struct BloomxChain
{
	int32 segment;
	int count;
	BloomxRun *runs; /* the visible ones, oldest first */
	bool has_removals;
	List *
		foreign_runs; /* changes that the snapshot does not see, if they were asked for */
	int64 last_entry; /* that any row, visible or not, has used */

	/* The log of layout 1, if any.  It is also among the runs, as one without a row. */
	List *bucket_rows;
} BloomxChain;

/* The outcome of some runs.  Both arrays are sorted, and no route is in both. */
typedef struct BloomxChanges
{
	BloomxRoute *added;
	size_t added_count;
	BloomxRoute *removed;
	size_t removed_count;
} BloomxChanges;

static inline size_t
bloomx_change_count(const BloomxChanges *changes)
{
	return changes->added_count + changes->removed_count;
}

/* chain.c */
extern void bloomx_chain_take_row(BloomxChain *chain, BloomxScan *scan,
								  const BloomxRow *row, bool with_foreign_runs);
extern void bloomx_read_segment(BloomxChain *chain, const BloomxTable *table,
								Snapshot snapshot, const BloomxLayout *layout,
								int32 segment);
extern void bloomx_append_changes(const BloomxTable *table, BloomxChain *chain,
								  BloomxKeyType key_type, const BloomxChanges *changes,
								  CommandId command);
extern void bloomx_mark_end(const BloomxTable *table, const BloomxChain *chain,
							BloomxKeyType key_type);
extern void bloomx_replace_runs(const BloomxTable *table, const BloomxChain *chain,
								int first, int end, BloomxKeyType key_type,
								const BloomxChanges *changes);
extern void bloomx_replace_segment(const BloomxTable *table, const BloomxChain *chain,
								   const BloomxFilter *base);

/* changes.c */
extern BloomxChanges bloomx_changes_in(const BloomxLayout *layout,
									   const BloomxBatch *batch);
extern BloomxChanges bloomx_take_share(BloomxChanges *changes, const BloomxLayout *layout,
									   int32 segment);
extern BloomxChanges bloomx_changes_of(const BloomxRun *runs, int count,
									   const BloomxChanges *newer);
extern int bloomx_first_to_merge(const BloomxRun *runs, int count, size_t newer_bytes);

#endif
