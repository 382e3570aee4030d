/*
 * spool.h
 *	  The memory budget and temporary file that collectors share.
 */
#ifndef BLOOMX_SPOOL_H
#define BLOOMX_SPOOL_H

#include "lib/ilist.h"
#include "storage/dsm.h"
#include "storage/fd.h"
#include "utils/resowner.h"

typedef struct BloomxSpool
{
	size_t bytes_in_memory; /* kept up to date by the collectors */
	bool may_be_lent;       /* set before the first append */

	/* private */
	MemoryContext memory;
	MemoryContextCallback on_reset;
	dlist_node node;
	bool is_borrowed;
	ResourceOwner owner;  /* NULL unless the file is open */
	dsm_segment *segment; /* keeps a shared file in being, or is NULL */
	File file;
	off_t end;
	size_t bytes_in_use; /* of the file */
} BloomxSpool;

extern void bloomx_spool_init(void);
extern BloomxSpool *bloomx_spool_of(MemoryContext memory);
extern off_t bloomx_spool_append(BloomxSpool *spool, const void *data, size_t size);
extern void bloomx_spool_discard(BloomxSpool *spool, size_t size);
extern void bloomx_spool_read(const BloomxSpool *spool, off_t offset, void *data,
							  size_t size);

extern dsm_handle bloomx_spool_handle(const BloomxSpool *spool);
extern BloomxSpool *bloomx_spool_borrow(MemoryContext memory, dsm_handle handle);
extern void bloomx_spool_await_borrower(const BloomxSpool *spool);

#endif
