/*
 * tracking.h
 *	  Keeping a filter table up to date with a source table.
 *
 * The triggers are the only record of what is tracked.  They follow renames,
 * are dumped with the source, and go when it, a key column or the filter does:
 *
 * - A row trigger "AFTER INSERT OR UPDATE OF columns FROM filter", with p as its
 *   argument, is the "tracker".  It names the columns and logs inserts.
 * - A second row trigger logs updates.  It tests the values, because UPDATE OF
 *   misses a key that a BEFORE trigger changes.
 * - Two statement triggers batch the work and answer TRUNCATE.
 */
#ifndef BLOOMX_TABLE_TRACKING_H
#define BLOOMX_TABLE_TRACKING_H

#include "executor/tuptable.h"
#include "fmgr.h"
#include "utils/rel.h"

#include "keys/composite_key.h"
#include "keys/keys.h"
#include "table/load.h"

#define BLOOMX_ROW_FUNCTION "bloom_track_row"
#define BLOOMX_STATEMENT_FUNCTION "bloom_track_statement"

/* How to get the key from the rows of one table. */
typedef struct BloomxKeyColumns
{
	int count;
	AttrNumber *numbers;
	const BloomxKeyKind *kind;
	BloomxFieldWriter *writers; /* NULL for a single column */
} BloomxKeyColumns;

/* source.c */
extern Oid bloomx_trigger_function(FunctionCallInfo fcinfo, const char *name);
extern List *bloomx_trackers_on(Relation source, Oid row_function);
extern List *bloomx_sources(Oid filter, Oid row_function);
extern void bloomx_check_no_heirs(Oid source);
extern const Trigger *bloomx_tracker_for(Relation source, Oid filter, Oid row_function);
extern List *bloomx_tracked_columns(Relation source, const Trigger *tracker);
extern char *bloomx_quote_columns(List *names);
extern BloomxKeyColumns *bloomx_key_columns(Relation source, List *names);
extern BloomxLayout bloomx_tracked_layout(Relation source, const Trigger *tracker,
										  uint64 keys);
extern bool bloomx_hash_row(const BloomxKeyColumns *key, TupleTableSlot *row,
							uint64 *hash);
extern void bloomx_scan_source(BloomxLoad *load, Relation source, List *names);
extern void bloomx_catch_up(Relation source, const Trigger *tracker);

/* triggers.c */
extern void bloomx_triggers_init(void);

#endif
