/*
 * head.h
 *	  The rows that every use of a filter table starts with: its metadata and its log.
 */
#ifndef BLOOMX_TABLE_HEAD_H
#define BLOOMX_TABLE_HEAD_H

#include "table/foreign.h"
#include "table/run.h"

/* The two lowest bits of an entry of the log. */
typedef enum BloomxLogKind
{
	BLOOMX_LOG_RUN,
	BLOOMX_LOG_MERGE,    /* a run that only repeats those that it replaces */
	BLOOMX_LOG_MANIFEST, /* a list of the only lower entries that can still matter */
	BLOOMX_LOG_KINDS = 4
} BloomxLogKind;

typedef struct BloomxLog
{
	BloomxRuns runs; /* the visible ones, newest first */
	List *foreign;   /* changes that the snapshot does not see, if they were asked for */
	List *manifests; /* the places of those that are free */
	StringInfoData entries; /* of the rows that are visible or foreign, as in a manifest */
	int passed;             /* dead rows that no manifest spared the scan */
} BloomxLog;

typedef struct BloomxHead
{
	/* A table without metadata is an empty filter, and has no layout yet. */
	bool has_metadata;
	bool is_legacy; /* it must be converted before anything is written; see legacy.c */
	BloomxLayout layout;
	uint64 segment_checksums; /* the sum over all rows of the segments */

	/* Segments change only together with the metadata, so these name their version. */
	ItemPointerData tid;
	TransactionId writer;
	bool is_copied; /* by SQL, as in a restore, where the segments may come later */
	bool is_free;   /* it can be replaced without waiting */

	uint64 stamps_version; /* equal for snapshots that see the same stamps */
	List *foreign_writers; /* of metadata and markers that the snapshot does not see */
	bool has_foreign_copy; /* of the metadata, as a rewrite of the table leaves */
	BloomxLog log;
} BloomxHead;

typedef enum BloomxHeadScope
{
	BLOOMX_NO_LOG,
	BLOOMX_LOG_ENTRIES, /* without opening any run */
	BLOOMX_VISIBLE_RUNS,
	BLOOMX_FOREIGN_RUNS_TOO
} BloomxHeadScope;

extern void bloomx_read_head(BloomxHead *head, const BloomxTable *table,
							 Snapshot snapshot, BloomxHeadScope scope);
extern void bloomx_peek_head(BloomxHead *head, const BloomxTable *table);
extern void bloomx_write_metadata(const BloomxTable *table, const BloomxHead *head);
extern void bloomx_delete_markers(const BloomxTable *table);
extern void bloomx_write_marker(const BloomxTable *table);
extern bool bloomx_head_is_too_new(const BloomxHead *head);
extern bool bloomx_space_is_held(const BloomxTable *table, const BloomxHead *head);

#endif
