/*
 * foreign.h
 *	  Runs of the log that a snapshot does not see.
 */
#ifndef BLOOMX_TABLE_FOREIGN_H
#define BLOOMX_TABLE_FOREIGN_H

#include "table/layout.h"
#include "table/rows.h"

typedef struct BloomxForeignRun
{
	TransactionId writer;

	/* private */
	Oid relid;
	uint64 digest;
	struct varlena *datum;
	BloomxFilter *list; /* if the datum holds it */
} BloomxForeignRun;

extern BloomxForeignRun *bloomx_foreign_run(Oid relid, const BloomxRow *row);
extern bool bloomx_may_subtract(const BloomxForeignRun *run);
extern void bloomx_probe_foreign(const BloomxForeignRun *run, const BloomxLayout *layout,
								 const uint64_t *hashes, size_t count, bool *found,
								 int64 *counts);

#endif
