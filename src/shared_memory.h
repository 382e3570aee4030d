/*
 * shared_memory.h
 *	  The one segment that all connections share.  The library need not be preloaded.
 */
#ifndef BLOOMX_SHARED_MEMORY_H
#define BLOOMX_SHARED_MEMORY_H

/* What one module keeps in the segment. */
typedef struct BloomxSharedPart
{
	size_t size;
	size_t size_per_process;
	void (*initialize)(void *zeroes);
	void *address; /* NULL until this process has attached */
} BloomxSharedPart;

extern void bloomx_shared_memory_init(BloomxSharedPart *const *parts);
extern void bloomx_attach_shared_memory(void);

/* The first call in a process can fail.  Later ones, for any part, cannot. */
static inline void *
bloomx_shared(BloomxSharedPart *part)
{
	if (unlikely(part->address == NULL))
		bloomx_attach_shared_memory();
	return part->address;
}

#endif
