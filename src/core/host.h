/*
 * host.h
 *	  What the core needs from the program that links it.
 *
 * The core includes no PostgreSQL header.  The server supplies these in
 * src/host.c, the stand-alone tests in test/core/host.c.  Any of them may
 * leave by longjmp; the core holds no resource but the host's memory.
 */
#ifndef BLOOMX_HOST_H
#define BLOOMX_HOST_H

#include <stddef.h>
#include <stdint.h>

/* Working memory.  Never returns NULL. */
extern void *bloomx_host_alloc(size_t size);
extern void bloomx_host_free(void *memory);

/* The bytes of a filter, which the host may wrap in a header of its own. */
extern uint8_t *bloomx_host_alloc_value(size_t size);
extern void bloomx_host_free_value(uint8_t *bytes);

/* Called every few milliseconds from long loops, so that they can be cancelled. */
extern void bloomx_host_poll(void);

#endif
