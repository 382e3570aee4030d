/*
 * host.c
 *	  The server's side of core/host.h.
 */
#include "postgres.h"

#include <sys/mman.h>

#include "miscadmin.h"

#include "compat.h"
#include "core/host.h"

#define HUGE_PAGE_BYTES ((size_t) 2 * 1024 * 1024)

/*
 * Large buffers ask for huge pages.  Probes land all over them, and with small
 * pages nearly every probe would miss the TLB as well as the cache.
 */
void *
bloomx_host_alloc(size_t size)
{
	char *memory = palloc_extended(size, MCXT_ALLOC_HUGE);

#ifdef MADV_HUGEPAGE
	if (size >= 4 * HUGE_PAGE_BYTES)
	{
		char *first = (char *) TYPEALIGN(HUGE_PAGE_BYTES, memory);

		(void) madvise(first, TYPEALIGN_DOWN(HUGE_PAGE_BYTES, memory + size - first),
					   MADV_HUGEPAGE);
	}
#endif
	return memory;
}

void
bloomx_host_free(void *memory)
{
	pfree(memory);
}

/* The core builds its results inside a varlena, ready to be returned. */
uint8_t *
bloomx_host_alloc_value(size_t size)
{
	struct varlena *value = bloomx_host_alloc(VARHDRSZ + size);

	SET_VARSIZE(value, VARHDRSZ + size);
	return (uint8_t *) VARDATA(value);
}

void
bloomx_host_free_value(uint8_t *bytes)
{
	pfree(bytes - VARHDRSZ);
}

void
bloomx_host_poll(void)
{
	CHECK_FOR_INTERRUPTS();
}
