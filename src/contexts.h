/*
 * contexts.h
 *	  Two uses of memory contexts that many modules have.
 */
#ifndef BLOOMX_CONTEXTS_H
#define BLOOMX_CONTEXTS_H

#include "lib/ilist.h"
#include "utils/memutils.h"

/* A child of the current context.  The name must be a literal. */
#define bloomx_new_memory(name)                                                          \
	AllocSetContextCreate(CurrentMemoryContext, "bloomx " name, ALLOCSET_DEFAULT_SIZES)

/* A member of a list that leaves it when its memory is reset, as after an error. */
typedef struct BloomxLink
{
	dlist_node node;
	MemoryContextCallback on_reset;
} BloomxLink;

static inline void
bloomx_unlink(void *node)
{
	dlist_delete(node);
}

static inline void
bloomx_link(dlist_head *list, BloomxLink *link, MemoryContext memory)
{
	link->on_reset = (MemoryContextCallback){.func = bloomx_unlink, .arg = &link->node};
	MemoryContextRegisterResetCallback(memory, &link->on_reset);
	dlist_push_head(list, &link->node);
}

#endif
