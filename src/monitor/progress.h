/*
 * progress.h
 *	  What each connection shows in the view bloom_progress.
 */
#ifndef BLOOMX_MONITOR_PROGRESS_H
#define BLOOMX_MONITOR_PROGRESS_H

#include "shared_memory.h"

extern BloomxSharedPart bloomx_progress_part;

extern void bloomx_progress_begin(const char *command, Oid relid);
extern void bloomx_progress_update(int64 keys, int percent);
extern void bloomx_progress_end(void);
extern void bloomx_progress_roll_back(SubTransactionId aborted);

#endif
