/*
 * feed.h
 *	  How the changes to one table are counted in one filter.
 */
#ifndef BLOOMX_TRACK_FEED_H
#define BLOOMX_TRACK_FEED_H

#include "table/handle.h"

typedef struct BloomxFeed
{
	bool counts_inserts;
	bool counts_deletes;
	uint64 partition;
	bool is_unique; /* so that a new key is refused unless it can be counted and checked */
} BloomxFeed;

/* It changes whenever a feed may have. */
extern uint64 bloomx_feed_generation;

extern void bloomx_feed_init(void);
extern void bloomx_invalidate_feeds(Oid relid);
extern BloomxFeed bloomx_find_feed(BloomxHandle *handle, Oid table,
								   BloomxKeyType key_type);
extern void bloomx_prepare_filter(BloomxHandle *handle, BloomxKeyType key_type);

#endif
