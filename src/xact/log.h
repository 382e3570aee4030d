/*
 * log.h
 *	  Writing a transaction's changes to the log.
 */
#ifndef BLOOMX_XACT_LOG_H
#define BLOOMX_XACT_LOG_H

#include "xact/handle.h"

extern void bloomx_write_all_pending(void);
extern void bloomx_limit_pending(BloomxHandle *handle);

#endif
