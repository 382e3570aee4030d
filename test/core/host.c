/*
 * host.c
 *	  core/host.h for stand-alone programs.  Blocks have their exact size, so
 *	  that AddressSanitizer sees the smallest overrun.
 */
#include <stdlib.h>

#include "core/host.h"

void *
bloomx_host_alloc(size_t size)
{
	void *memory = malloc(size > 0 ? size : 1);

	if (memory == NULL)
		abort();
	return memory;
}

void
bloomx_host_free(void *memory)
{
	free(memory);
}

uint8_t *
bloomx_host_alloc_value(size_t size)
{
	return bloomx_host_alloc(size);
}

void
bloomx_host_free_value(uint8_t *bytes)
{
	free(bytes);
}

void
bloomx_host_poll(void)
{
}
