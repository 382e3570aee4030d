/*
 * probe.h
 *	  Asking a filter table about keys, with all that a user's call must check.
 */
#ifndef BLOOMX_TABLE_PROBE_H
#define BLOOMX_TABLE_PROBE_H

#include "table/handle.h"

extern BloomxView *bloomx_view_for(BloomxHandle *handle, BloomxPurpose purpose,
								   Snapshot snapshot);
extern void bloomx_probe_table(BloomxHandle *handle, BloomxView *view,
							   BloomxKeyType key_type, const uint64_t *hashes,
							   size_t count, bool *found);
extern void bloomx_apply_pending(BloomxHandle *handle, CommandId reader,
								 const uint64_t *hashes, size_t count, bool *found);

#endif
