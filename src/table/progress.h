/*
 * progress.h
 *	  What each connection shows in the view bloom_progress.
 */
#ifndef BLOOMX_TABLE_PROGRESS_H
#define BLOOMX_TABLE_PROGRESS_H

#include "nodes/pg_list.h"

typedef struct BloomxProgress
{
	int pid; /* 0 while the connection has nothing to show */
	Oid database;
	Oid role;
	char command[16];
	char filter[4 * NAMEDATALEN + 8]; /* by name, since others may not see the table yet */
	int64 keys;                       /* read so far */
	int percent; /* of the segments that are done, or -1 while keys are being read */
} BloomxProgress;

extern void bloomx_progress_init(void);
extern void bloomx_progress_begin(const char *command, Oid relid);
extern void bloomx_progress_update(int64 keys, int percent);
extern void bloomx_progress_end(void);
extern List *bloomx_all_progress(void);

#endif
