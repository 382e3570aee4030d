/*
 * fold.h
 *	  Moving changes into the segments.  All of this needs BLOOMX_LOCK_FOLD.
 */
#ifndef BLOOMX_TABLE_FOLD_H
#define BLOOMX_TABLE_FOLD_H

#include "table/head.h"

typedef enum BloomxRewrite
{
	BLOOMX_REWRITE_WHEN_DUE,
	BLOOMX_REWRITE_RARELY, /* since the space of dead rows cannot be reused */
	BLOOMX_REWRITE_ALWAYS  /* for a load, which leaves each segment in one piece */
} BloomxRewrite;

extern BloomxChanges bloomx_take_log(const BloomxTable *table, const BloomxHead *head);
extern bool bloomx_log_exceeds_one_fold(const BloomxHead *head);
extern void bloomx_change_segments(const BloomxTable *table, const BloomxLayout *layout,
								   BloomxChanges changes, BloomxRewrite rewrite);
extern void bloomx_split_segments(const BloomxTable *table, BloomxLayout *layout,
								  uint64 more_keys);
extern void bloomx_fold(const BloomxTable *table, const BloomxHead *head,
						const BloomxChanges *changes);

#endif
