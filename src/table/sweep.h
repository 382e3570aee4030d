/*
 * sweep.h
 *	  Reusing the space of a filter table's dead rows without waiting for VACUUM.
 */
#ifndef BLOOMX_TABLE_SWEEP_H
#define BLOOMX_TABLE_SWEEP_H

#include "table/relation.h"

extern void bloomx_sweep(const BloomxTable *table, int rows, size_t bytes);

#endif
