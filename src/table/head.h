/*
 * head.h
 *	  The rows that every use of a filter table starts with: its metadata and its log.
 */
#ifndef BLOOMX_TABLE_HEAD_H
#define BLOOMX_TABLE_HEAD_H

#include "table/chain.h"

typedef struct BloomxHead
{
	/* A table without metadata is an empty filter, and has no layout yet. */
	bool has_metadata;
	BloomxLayout layout;

	/* Segments change only together with the metadata, so these name their version. */
	ItemPointerData tid;
	TransactionId writer;
	bool is_copied; /* by SQL, as in a restore, where the segments may come later */
	bool is_free;   /* it can be replaced without waiting */

	bool has_forgotten;    /* some key, since the table was last emptied */
	List *foreign_writers; /* of metadata that the snapshot does not see, as OIDs */
	BloomxChain log;
} BloomxHead;

typedef enum BloomxHeadScope
{
	BLOOMX_VISIBLE_RUNS,
	BLOOMX_FOREIGN_RUNS_TOO
} BloomxHeadScope;

extern void bloomx_read_head(BloomxHead *head, const BloomxTable *table,
							 Snapshot snapshot, BloomxHeadScope scope);
extern void bloomx_write_metadata(const BloomxTable *table, const BloomxHead *old,
								  const BloomxLayout *layout);
extern bool bloomx_head_is_too_new(const BloomxHead *head);
extern bool bloomx_space_is_held(const BloomxTable *table, const BloomxHead *head);

#endif
