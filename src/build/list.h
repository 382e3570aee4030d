/*
 * list.h
 *	  Making a hash list of all the hashes in a collector.
 */
#ifndef BLOOMX_BUILD_LIST_H
#define BLOOMX_BUILD_LIST_H

#include "build/collector.h"
#include "core/filter.h"

/* Makes a sealed list.  The collector keeps its hashes, and can take more afterwards. */
extern void bloomx_build_list(BloomxFilter *list, BloomxCollector *collector,
							  BloomxKeyType key_type);

#endif
