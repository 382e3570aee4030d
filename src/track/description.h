/*
 * description.h
 *	  All that a connection knows of a filter from the catalog and the stamps.
 */
#ifndef BLOOMX_TRACK_DESCRIPTION_H
#define BLOOMX_TRACK_DESCRIPTION_H

#include "utils/hsearch.h"

#include "statement.h"
#include "track/tracker.h"

/* The source, one of its partitions, or another table whose triggers name the filter. */
typedef struct BloomxTrackedTable
{
	Oid table;
	bool is_outdated;
	BloomxTracker tracker; /* without its key and triggers; all zeroes if it has none */
	uint64 listed_in; /* the last judgement that found it among the source's tables */
	bool has_stamp;   /* read for its writers, whose lock keeps the number as it is */
	BloomxStamp stamp;
} BloomxTrackedTable;

/* Set `filter` and `memory`, and leave the rest zeroes. */
typedef struct BloomxDescription
{
	Oid filter;
	MemoryContext memory;
	uint64 generation; /* rises with each invalidation that concerns it */
	bool is_read;      /* none has concerned the filter or the source since */
	bool has_outdated_table;

	BloomxMode mode;
	bool is_guarded;
	bool is_unique;
	bool is_logged;
	bool is_distributed;
	Oid source;             /* invalid if the filter has none */
	BloomxKeyType key_type; /* of the source's key, if that is known */
	Node *key;              /* or NULL */
	uint32 key_identity;    /* a hash of the source and the key, which a plan can keep */
	uint64 key_version;
	uint64 key_generation;
	List *field_types;     /* if the keys are bloom_key() of the source's fields */
	char *why_unusable;    /* a reason to be stale that needs no look at the partitions */
	char *why_restoring;   /* the same, for a missing trigger that counts nothing */
	MemoryContext details; /* holds those, and the key */
	HTAB *tables;

	/* Writers set this.  Only its routes and its seed last, and only if it has a key type. */
	BloomxLayout layout;
	bool has_copied_rows; /* when that was read, so that SQL may be bringing more */
	uint64
		appended_in; /* the generation, plus 1, in which the log's counter was found right */

	/* What was last found about a tracked filter.  staleness.c has the rules. */
	uint64 judgements;
	bool is_current;
	bool may_have_new_stamps;
	bool may_change_keys; /* of rows that are inserted through the source */
	uint64 stamps_version;
	BloomxSnapshotId judged_by;
	BloomxLiveness live;
	BloomxLiveness reserved; /* with the partitions that are being detached, if any are */
	uint64 unaltered_in; /* the generation, plus 1, in which we had altered no table */
} BloomxDescription;

/* description.c */
extern void bloomx_invalidate_description(BloomxDescription *description, Oid relid);
extern void bloomx_update_description(BloomxDescription *description);
extern BloomxTrackedTable *bloomx_tracked_table(BloomxDescription *description,
												Oid table);

extern BloomxTrackedTable *bloomx_stamped_table(BloomxDescription *description,
												const BloomxStamp *stamp);

/* staleness.c */
typedef enum BloomxCurrency
{
	BLOOMX_NOT_FOR_SNAPSHOT, /* although it is current now */
	BLOOMX_WHILE_EMPTY,      /* some tables have no stamp, and no row for the snapshot */
	BLOOMX_FOR_SNAPSHOT
} BloomxCurrency;

extern char *bloomx_why_stale(BloomxDescription *description);
extern bool bloomx_may_see_later_rows(BloomxDescription *description);
extern void bloomx_report_stale(Oid filter, const char *reason) __attribute__((noreturn));
extern BloomxCurrency bloomx_check_current(BloomxDescription *description,
										   const BloomxTable *table,
										   BloomxContents *contents, bool is_latest);

/* Is the log's counter sure to be above all its rows? */
static inline bool
bloomx_knows_log_end(const BloomxDescription *description)
{
	return description->is_read &&
		   description->appended_in == description->generation + 1;
}

static inline BloomxDescription *
bloomx_described(BloomxDescription *description)
{
	if (unlikely(!description->is_read || description->has_outdated_table))
		bloomx_update_description(description);
	return description;
}

#endif
