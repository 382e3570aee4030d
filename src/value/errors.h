/*
 * errors.h
 *	  Checks on arguments, and the core's statuses as messages.
 */
#ifndef BLOOMX_ERRORS_H
#define BLOOMX_ERRORS_H

#include "fmgr.h"

#include "core/filter.h"

/* A sentence on why the validator refused some bytes. */
extern const char *bloomx_describe_damage(BloomxStatus status);

/* The shortest text that reads back as the same number, whatever the settings. */
extern char *bloomx_format_p(double p);

/* Raises an error that names the argument if it is null. */
extern void bloomx_require_argument(FunctionCallInfo fcinfo, int argno, const char *name);

/*
 * A filter argument.  Null is an error, since a null answer would make WHERE NOT
 * ... drop every row.
 */
extern Datum bloomx_filter_argument(FunctionCallInfo fcinfo, int argno);

/* Raises an error unless p is 0, or a rate that Bloom bits can have. */
extern void bloomx_check_p(double p);

/* Checks a user's n and p.  A fractional n, as from count(*) * 1.2, is rounded up. */
extern BloomxShape bloomx_make_shape(double n, double p, double max_n);

/* As bloomx_make_shape(), for a filter that must also fit in one value. */
extern BloomxShape bloomx_value_shape(double n, double p);

/* Raises an error unless a filter of this shape fits in one value. */
extern void bloomx_check_shape_fits(BloomxShape shape);

/*
 * Raises an error unless the filter holds this type of key, or none yet.  Keys of
 * another type hash differently, so every one would be a false negative.
 */
extern void bloomx_check_key_type(BloomxKeyType of_filter, BloomxKeyType of_key);

/*
 * Reports any status but BLOOMX_OK as damage to a value that was valid when it
 * came in.
 */
extern void bloomx_check_stored(BloomxStatus status);

/* Raises the error for a status of bloomx_add() other than BLOOMX_OK. */
extern void bloomx_check_added(BloomxStatus status, const BloomxFilter *filter,
							   BloomxKeyType key_type);

/* Raises an error unless a filter with this p can lose a key. */
extern void bloomx_check_can_remove(double p);

/* The largest n that is sized at all: far past any filter, and safe from overflow. */
#define BLOOMX_MAX_N 1e15

#endif
