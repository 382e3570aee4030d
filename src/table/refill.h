/*
 * refill.h
 *	  Replacing all the keys of a filter table, and giving it its first rows.
 */
#ifndef BLOOMX_TABLE_REFILL_H
#define BLOOMX_TABLE_REFILL_H

#include "table/load.h"

/* What becomes of the keys that the table has. */
typedef enum BloomxOldKeys
{
	BLOOMX_DISCARD_KEYS,
	BLOOMX_KEEP_KEYS,      /* damage is an error */
	BLOOMX_KEEP_SOUND_KEYS /* damage is a warning, and its keys are lost */
} BloomxOldKeys;

typedef struct BloomxRefill
{
	BloomxTable table;
	Snapshot snapshot; /* whose rows have been deleted */
	BloomxLoad load;   /* takes the new keys, which are hashed with its layout's seed */
	bool keeps_layout; /* since Bloom bits are kept */

	BloomxHandle *handle;
	BloomxHead old; /* without metadata if that was missing or damaged */
} BloomxRefill;

extern void bloomx_refill_begin(BloomxRefill *refill, Oid relid,
								const BloomxLayout *layout, BloomxOldKeys old_keys,
								const BloomxLiveSet *live);
extern void bloomx_refill_end(BloomxRefill *refill, const BloomxLayout *layout);
extern void bloomx_note_rows_read(BloomxHandle *handle, Relation relation,
								  Snapshot snapshot);
extern void bloomx_compact(Oid relid, const BloomxLiveSet *live);
extern bool bloomx_lay_out(BloomxHandle *handle, BloomxKeyType key_type);

#endif
