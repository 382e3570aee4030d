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

/* Registers the callback for errors.  Called once, when the module is loaded. */
extern void bloomx_spool_init(void);

/*
 * The spool of a memory context.  It is made on first use, and ends with the next
 * reset.
 */
extern BloomxSpool *bloomx_spool_of(MemoryContext memory);

/*
 * Writes data to the end of the file, which it opens if need be, and returns its
 * offset.
 */
extern off_t bloomx_spool_append(BloomxSpool *spool, const void *data, size_t size);

/* Says that some appended data is no longer needed.  With the last of it, the file goes. */
extern void bloomx_spool_discard(BloomxSpool *spool, size_t size);

/* Reads exactly `size` bytes of what was appended, or raises an error. */
extern void bloomx_spool_read(const BloomxSpool *spool, off_t offset, void *data,
							  size_t size);

/* What another process needs to borrow the file; DSM_HANDLE_INVALID if it cannot. */
extern dsm_handle bloomx_spool_handle(const BloomxSpool *spool);

/* Opens a lent file for reading, until the context is reset. */
extern BloomxSpool *bloomx_spool_borrow(MemoryContext memory, dsm_handle handle);

/*
 * Waits until the lent file has been borrowed, since a lender must not let go
 * first.  If the borrower fails, it terminates the lender.
 */
extern void bloomx_spool_await_borrower(const BloomxSpool *spool);

#endif
