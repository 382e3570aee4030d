/*
 * changes.h
 *	  Counting the writes to filter tables, for those who keep what they have read.
 */
#ifndef BLOOMX_STORAGE_CHANGES_H
#define BLOOMX_STORAGE_CHANGES_H

#include "shared_memory.h"

typedef enum BloomxChange
{
	BLOOMX_NEW_RUN,    /* in the log */
	BLOOMX_BULK_CHANGE /* after which every key must be looked up in the rows again */
} BloomxChange;

/* What this transaction has written to any filter table.  It starts as all zeroes. */
typedef struct BloomxOwnWrites
{
	uint64 count;
	CommandId seen_from; /* this command and all later ones see the same rows */
	SubTransactionId last_in;
} BloomxOwnWrites;

extern BloomxSharedPart bloomx_changes_part;
extern BloomxOwnWrites bloomx_own_writes;

extern uint64 bloomx_change_number(void);
extern uint32 bloomx_changes_to(Oid relid, BloomxChange kind);
extern void bloomx_count_change(Oid relid, BloomxChange kind);
extern void bloomx_count_own_write(CommandId seen_from);

#endif
