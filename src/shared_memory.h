/*
 * shared_memory.h
 *	  Memory that all connections share, without preloading the library.
 */
#ifndef BLOOMX_SHARED_MEMORY_H
#define BLOOMX_SHARED_MEMORY_H

#include "storage/dsm.h"

extern void *bloomx_shared_memory(const char *name, size_t size,
								  void (*initialize)(void *memory),
								  on_dsm_detach_callback on_detach);

#endif
