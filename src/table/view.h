/*
 * view.h
 *	  A filter table's rows as one snapshot sees them, ready to be probed.
 */
#ifndef BLOOMX_TABLE_VIEW_H
#define BLOOMX_TABLE_VIEW_H

#include "table/definition.h"
#include "table/pending.h"
#include "table/prefilter.h"
#include "table/segment.h"

/* Calls with equal viewpoints see the same rows, and have the same rights. */
typedef struct BloomxViewpoint
{
	uint64 statement; /* 0 in a view that must be read again */
	Oid user;
	uint32 changes; /* announced so far, for those who must see uncommitted rows */
	TransactionId xmin;
	TransactionId xmax;
	uint32 running;    /* between those two, and only ever falling */
	CommandId command; /* or an earlier one that sees the same rows */
	CommandId written_before;
	int truncations;
} BloomxViewpoint;

typedef struct BloomxView
{
	Oid relid;
	BloomxViewpoint viewpoint;
	Snapshot asked;    /* the caller's, which it must set for each call */
	Snapshot snapshot; /* that one, or `latest` */
	Snapshot latest;   /* registered for the transaction, or NULL */
	bool is_for_rows;  /* of a unique filter's source, and not for a user's call */
	BloomxHead head;
	uint64 reading;   /* counts how often that was read */
	int64 keys_asked; /* for the handle to report, with those that needed storage */
	int64 keys_in_place;

	/* The caller finds these out, each time that it has read the view. */
	BloomxMode mode;
	bool is_guarded;
	bool is_unique;
	BloomxLiveness live;

	/* private */
	BloomxPrefilter prefilter; /* of the log */
	MemoryContext head_memory;
	MemoryContext segment_memory;
	struct BloomxProbedSegment *
		*segments; /* NULL, or a cell for each that is NULL until it is read */
} BloomxView;

/* A view is asked about at most so many keys at a time. */
#define BLOOMX_VIEW_STEP ((size_t) 1024)

typedef enum BloomxPrecision
{
	BLOOMX_SIGN_ONLY, /* a sum above zero may be too low */
	BLOOMX_EXACT_SUM
} BloomxPrecision;

extern void bloomx_view_use_latest(BloomxView *view, Oid relid, CommandId command);
extern void bloomx_view_read(BloomxView *view, const BloomxTable *table,
							 BloomxHeadScope scope, MemoryContext memory);
extern void bloomx_copy_liveness(BloomxLiveness *copy, const BloomxLiveness *live,
								 MemoryContext memory);
extern void bloomx_view_add_counts(BloomxView *view, const uint64_t *hashes, size_t count,
								   BloomxPrecision precision, int64 *sums);
extern void bloomx_view_visit(BloomxView *view, uint64_t hash, BloomxTallyVisitor visitor,
							  void *arg);
extern void bloomx_view_release(BloomxView *view);
extern void bloomx_view_end_transaction(BloomxView *view);
extern void bloomx_view_clear(BloomxView *view);

#endif
