/*
 * source.h
 *	  The tables that hold a source's rows: listing, reading and refusing them.
 */
#ifndef BLOOMX_TRACK_SOURCE_H
#define BLOOMX_TRACK_SOURCE_H

#include "utils/snapshot.h"

#include "track/tracker.h"

#define BLOOMX_FINALIZE_HINT                                                             \
	"Complete the detach with ALTER TABLE ... DETACH PARTITION ... FINALIZE."

/* Is given hashes of keys, which last only until it returns. */
typedef void (*BloomxKeySink)(const uint64_t *hashes, size_t count, void *arg);

/* source.c */
extern List *bloomx_tables_of(Oid table);
extern List *bloomx_queried_tables_of(Oid table, Snapshot snapshot);
extern List *bloomx_leaving_tables_of(Oid table);
extern List *bloomx_complete_trackers(Oid table, Oid filter);
extern bool bloomx_has_rows(Oid table, Snapshot snapshot);
extern void bloomx_scan_keys(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
							 BloomxKeySink sink, void *arg);
extern bool bloomx_find_key(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
							uint64 wanted, Datum *key);
extern void bloomx_check_not_writing(Oid source);

/* trackable.c */
extern bool bloomx_is_hypertable(Oid source);
extern bool bloomx_has_heirs(Oid source);
extern void bloomx_check_no_heirs(Oid source);
extern void bloomx_check_trackable(Oid source);
extern void bloomx_check_no_pending_detach(Oid source);
extern void bloomx_note_keeps_rows(Oid temporary_table);
extern bool bloomx_needs_unlogged_filter(const BloomxTracker *source);
extern bool bloomx_outlasts_table(const BloomxTracker *tracker);
extern void bloomx_check_persistence(const BloomxTracker *tracker);

#endif
