/*
 * verify.h
 *	  Finding damage in the rows of a filter table, and differences from its source.
 */
#ifndef BLOOMX_TABLE_VERIFY_H
#define BLOOMX_TABLE_VERIFY_H

#include "table/load.h"

/* Numbers of keys whose count is too low, and too high. */
typedef struct BloomxDifference
{
	int64 missing;
	int64 extra;
} BloomxDifference;

extern bool bloomx_row_is_sound(const BloomxRow *row);
extern void bloomx_verify_rows(BloomxHead *head, const BloomxTable *table,
							   Snapshot snapshot);
extern BloomxDifference bloomx_compare(const BloomxTable *table, Snapshot snapshot,
									   const BloomxHead *head, BloomxLoad *source,
									   const BloomxLiveSet *live);

#endif
