/*
 * shared_memory.h
 *	  Memory that all connections share, without preloading the library.
 */
#ifndef BLOOMX_SHARED_MEMORY_H
#define BLOOMX_SHARED_MEMORY_H

extern void *bloomx_shared_memory(const char *name, size_t size,
								  void (*initialize)(void *memory));

#endif
