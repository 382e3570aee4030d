/*
 * errors.h
 *	  Checks on arguments, and the core's statuses as messages.
 */
#ifndef BLOOMX_ERRORS_H
#define BLOOMX_ERRORS_H

#include "fmgr.h"

#include "core/filter.h"

extern const char *bloomx_describe_damage(BloomxStatus status);
extern char *bloomx_format_p(double p);

extern void bloomx_require_argument(FunctionCallInfo fcinfo, int argno, const char *name);
extern Datum bloomx_filter_argument(FunctionCallInfo fcinfo, int argno);
extern void bloomx_check_p(double p);
extern BloomxShape bloomx_make_shape(double n, double p, double max_n);
extern BloomxShape bloomx_value_shape(double n, double p);
extern void bloomx_check_shape_fits(BloomxShape shape);
extern void bloomx_check_key_type(BloomxKeyType of_filter, BloomxKeyType of_key);
extern void bloomx_check_stored(BloomxStatus status);
extern void bloomx_check_added(BloomxStatus status, const BloomxFilter *filter,
							   BloomxKeyType key_type);

/* The largest n that is sized at all: far past any filter, and safe from overflow. */
#define BLOOMX_MAX_N 1e15

#endif
