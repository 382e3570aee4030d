/*
 * spool.h
 *	  The memory budget and temporary file that collectors share.
 */
#ifndef BLOOMX_SPOOL_H
#define BLOOMX_SPOOL_H

#include "lib/ilist.h"
#include "storage/fd.h"
#include "utils/resowner.h"

typedef struct BloomxSpool
{
	size_t bytes_in_memory; /* kept up to date by the collectors */

	/* private */
	MemoryContext memory;
	MemoryContextCallback on_reset;
	dlist_node node;
	ResourceOwner owner; /* NULL unless the file is open */
	File file;
	off_t end;
} BloomxSpool;

extern void bloomx_spool_init(void);
extern BloomxSpool *bloomx_spool_of(MemoryContext memory);
extern off_t bloomx_spool_append(BloomxSpool *spool, const void *data, size_t size);
extern void bloomx_spool_read(const BloomxSpool *spool, off_t offset, void *data,
							  size_t size);

#endif
