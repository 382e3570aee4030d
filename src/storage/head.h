/*
 * head.h
 *	  What a filter table's rows make up: runs, segments, and the head.
 */
#ifndef BLOOMX_STORAGE_HEAD_H
#define BLOOMX_STORAGE_HEAD_H

#include "cache/cache.h"
#include "storage/rows.h"

/* A run's size for each hash, near enough for choices of what to do. */
#define BLOOMX_BYTES_PER_HASH 6

/* A row that holds counts of routes, in the log or in a segment. */
typedef struct BloomxRun
{
	BloomxReader *reader;
	BloomxTally tally; /* of every route, if it is uniform */
	bool is_uniform;
	bool is_bits; /* a base of Bloom bits, which is probed with hashes and not routes */
	bool has_negative;
	bool has_zero;
	bool is_free;  /* it can be deleted without waiting */
	bool is_apart; /* from its row, in the TOAST table */
	size_t bytes;
	size_t hash_count; /* 0 in Bloom bits */

	int64 entry;
	uint64 checksum;
	TransactionId writer;
	ItemPointerData tid;
} BloomxRun;

/* All zeroes is an empty array. */
typedef struct BloomxRuns
{
	int count;
	BloomxRun *items;
} BloomxRuns;

typedef struct BloomxUnseenContent BloomxUnseenContent;

/* A run of the log whose writer the snapshot does not see. */
typedef struct BloomxUnseenRun
{
	TransactionId writer;
	Oid relid;
	uint64 digest;
	uint64 id; /* which also tells it from a run with the same content */
	struct varlena *datum;
	BloomxFilter *list;           /* if the datum holds it */
	BloomxUnseenContent *content; /* otherwise; for the caller to set */
} BloomxUnseenRun;

typedef struct BloomxLog
{
	BloomxRuns runs;      /* the visible ones, newest first */
	List *unseen;         /* if they were asked for */
	bool has_more_unseen; /* than were asked for */
	bool is_losing_run;   /* another transaction has deleted one that is stored apart */
	List *manifests;      /* the places of those that are free */
	StringInfoData
		entries; /* as int64s, of the other rows that are unseen or are no runs */
	int passed;  /* dead rows that no manifest spared the scan */
} BloomxLog;

/* The rows that every use of a filter table starts with: metadata, markers and log. */
typedef struct BloomxHead
{
	/* A table without metadata is an empty filter, and has no layout yet. */
	bool has_metadata;
	bool is_legacy; /* it must be converted before anything is written; see legacy.c */
	BloomxLayout layout;
	uint64 segment_checksums; /* the sum over all rows of the segments */

	/* Segments change only together with the metadata, so its checksum names them. */
	uint64 checksum;
	ItemPointerData tid;
	TransactionId writer;
	bool is_copied; /* by SQL or a rewrite, which may bring the other rows later */
	bool is_free;   /* it can be replaced without waiting */

	uint64 stamps_version; /* equal for snapshots that see the same stamps */
	List *unseen_writers;  /* of metadata and markers that the snapshot does not see */
	BloomxLog log;
} BloomxHead;

typedef enum BloomxHeadScope
{
	BLOOMX_NO_LOG,
	BLOOMX_VISIBLE_RUNS,
	BLOOMX_ENTRIES_TOO,      /* for a manifest */
	BLOOMX_SOME_UNSEEN_RUNS, /* too, unless the snapshot is far behind */
	BLOOMX_ALL_UNSEEN_RUNS
} BloomxHeadScope;

typedef struct BloomxSegment
{
	int32 number;
	BloomxRuns runs; /* oldest first, so the base leads */
} BloomxSegment;

typedef void (*BloomxUnseenVisitor)(const BloomxUnseenRun *run, void *arg);

/* run.c */
extern BloomxRun *bloomx_add_run(BloomxRuns *runs, Oid relid, const BloomxRow *row,
								 bool may_be_bits);
extern void bloomx_visit_run(const BloomxRun *run, BloomxRoute route,
							 BloomxTallyVisitor visitor, void *arg);
extern BloomxCounts bloomx_sum_runs(const BloomxRun *runs, int count,
									const BloomxCounts *more);
extern BloomxCounts bloomx_sum_part(const BloomxRun *runs, int count, int bits,
									uint64 part);
extern int bloomx_first_to_merge(const BloomxRun *runs, int count, size_t newer_bytes);
extern uint64 bloomx_insert_run(const BloomxTable *table, int32 segment, int64 entry,
								const BloomxFilter *content, CommandId command);
extern uint64 bloomx_insert_counts(const BloomxTable *table, int32 segment, int64 entry,
								   BloomxKeyType key_type, const BloomxCounts *counts,
								   CommandId command);
extern void bloomx_delete_runs(const BloomxTable *table, const BloomxRun *runs,
							   int count);

/* unseen_run.c */

/* What a run does to a key.  One that moves it to another partition does both. */
typedef struct BloomxKeyChange
{
	bool adds;
	bool subtracts;
} BloomxKeyChange;

extern BloomxUnseenRun *bloomx_unseen_run(Oid relid, const BloomxRow *row);
extern BloomxUnseenContent *bloomx_unseen_content(void);
extern void bloomx_trim_unseen(BloomxUnseenContent *content);
extern size_t bloomx_unseen_hashes(const BloomxUnseenRun *run);
extern bool bloomx_read_unseen(const BloomxUnseenRun *run, BloomxFilter *list);
extern bool bloomx_may_subtract(const BloomxUnseenRun *run);
extern void bloomx_probe_unseen(const BloomxUnseenRun *run, const BloomxLayout *layout,
								const uint64_t *hashes, size_t count, bool *found,
								BloomxKeyChange *changes);

/* legacy.c */
extern void bloomx_take_legacy_metadata(BloomxHead *head, const BloomxRow *row,
										const uint8 *notes, size_t size);
extern void bloomx_read_legacy_log(BloomxHead *head, BloomxScan *scan);
extern bool bloomx_read_legacy_segment(BloomxRuns *runs, BloomxScan *scan,
									   const BloomxLayout *layout);

/* head.c */
extern void bloomx_read_head(BloomxHead *head, const BloomxTable *table,
							 BloomxHeadScope scope);
extern bool bloomx_has_metadata(const BloomxTable *table, bool must_be_sound);
extern BloomxHead bloomx_latest_head(Oid relid);
extern void bloomx_write_metadata(const BloomxTable *table, const BloomxHead *head);
extern void bloomx_scan_unseen_runs(const BloomxTable *table, BloomxUnseenVisitor visitor,
									void *arg);

/* markers.c */
extern bool bloomx_scan_past_markers(BloomxScan *scan, BloomxRow *row);
extern void bloomx_delete_markers(BloomxTable *table);
extern void bloomx_write_marker(BloomxTable *table);

/* segment.c */
extern bool bloomx_try_read_segment(BloomxSegment *segment, const BloomxTable *table,
									const BloomxHead *head, int32 number);
extern void bloomx_read_segment(BloomxSegment *segment, const BloomxTable *table,
								const BloomxHead *head, int32 number);
extern uint32 bloomx_writes_to(const BloomxSegment *segment);
extern void bloomx_replace_runs(const BloomxTable *table, BloomxHead *head,
								const BloomxSegment *segment, int first,
								const BloomxCounts *counts);
extern void bloomx_replace_segment(const BloomxTable *table, BloomxHead *head,
								   const BloomxSegment *segment,
								   const BloomxFilter *base);

#endif
