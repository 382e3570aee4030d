/*
 * legacy.h
 *	  Reading the layouts of releases 1.0 and 1.1.
 */
#ifndef BLOOMX_TABLE_LEGACY_H
#define BLOOMX_TABLE_LEGACY_H

#include "table/head.h"

extern void bloomx_take_legacy_metadata(BloomxHead *head, const BloomxRow *row,
										const uint8 *notes, size_t size);
extern void bloomx_read_legacy_log(BloomxHead *head, BloomxScan *scan);
extern bool bloomx_read_legacy_segment(BloomxRuns *runs, BloomxScan *scan,
									   const BloomxLayout *layout);

#endif
