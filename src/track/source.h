/*
 * source.h
 *	  Listing and reading the tables that hold a source's rows.
 */
#ifndef BLOOMX_TRACK_SOURCE_H
#define BLOOMX_TRACK_SOURCE_H

#include "utils/snapshot.h"

#include "track/tracker.h"

/* Is given hashes of keys, which last only until it returns. */
typedef void (*BloomxKeySink)(const uint64_t *hashes, size_t count, void *arg);

extern List *bloomx_tables_of(Oid table);
extern List *bloomx_queried_tables_of(Oid table, bool *depends_on_snapshot);
extern bool bloomx_sees_former_partition(Oid source, Snapshot snapshot);
extern bool bloomx_has_rows(Oid table, Snapshot snapshot);
extern void bloomx_scan_keys(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
							 BloomxKeySink sink, void *arg);
extern bool bloomx_find_key(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
							uint64 wanted, Datum *key);
extern void bloomx_load_keys(const uint64_t *hashes, size_t count, void *load);
extern void bloomx_check_not_writing(Oid source);

#endif
