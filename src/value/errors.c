/*
 * errors.c
 *	  Checks on arguments, and the core's statuses as messages.
 */
#include "postgres.h"

#include <math.h>

#include "common/shortest_dec.h"

#include "core/sizing.h"
#include "value/value.h"

/* A sentence on why the validator refused some bytes. */
const char *
bloomx_describe_damage(BloomxStatus status)
{
	static const char *const reasons[] = {
		[BLOOMX_NO_PREFIX] = "The text form starts with \"bloom1:\" or \"bloom2:\".",
		[BLOOMX_BAD_PREFIX] = "Its prefix does not match its content.",
		[BLOOMX_BAD_BASE64] = "Its base64 part is cut short or has a stray character.",
		[BLOOMX_BAD_LENGTH] = "Its length does not match its header.",
		[BLOOMX_BAD_VERSION] =
			"Its format version is not one that this release of bloomx reads.",
		[BLOOMX_BAD_FLAGS] = "It has flags that this release of bloomx does not know.",
		[BLOOMX_BAD_KEY_TYPE] = "Its key type is not valid.",
		[BLOOMX_BAD_SHAPE] = "Its n or p is out of range.",
		[BLOOMX_BAD_LAYERS] = "Its list of layers is not valid.",
		[BLOOMX_BAD_HASH_ORDER] = "Its hashes are not in ascending order.",
		[BLOOMX_BAD_LIST] = "Its list of hashes is not encoded correctly.",
		[BLOOMX_BAD_DIGEST] = "Its content does not match its digest.",
		[BLOOMX_OVER_RATE] = "It has more bits set than its p allows.",
	};

	if (status == BLOOMX_OK || status >= lengthof(reasons))
		elog(ERROR, "unexpected bloomx status %d", (int) status);
	return reasons[status];
}

/* The shortest text that reads back as the same number, whatever the settings. */
char *
bloomx_format_p(double p)
{
	return double_to_shortest_decimal(p);
}

/* Raises an error that names the argument if it is null. */
void
bloomx_require_argument(FunctionCallInfo fcinfo, int argno, const char *name)
{
	if (PG_ARGISNULL(argno))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be null", name));
}

/*
 * A filter argument.  Null is an error, since a null answer would make WHERE NOT
 * ... drop every row.
 */
Datum
bloomx_filter_argument(FunctionCallInfo fcinfo, int argno)
{
	if (PG_ARGISNULL(argno))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("bloom filter is null"),
				errhint(
					"A subquery that finds no row gives null. Store a filter first, such as bloom_new(n)."));
	return PG_GETARG_DATUM(argno);
}

/* Raises an error unless p is 0, or a rate that Bloom bits can have. */
void
bloomx_check_p(double p)
{
	if (!(p == 0 || (p >= BLOOMX_MIN_P && p <= BLOOMX_MAX_P)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("false-positive rate p = %s is out of range", bloomx_format_p(p)),
				errhint("Give p as a fraction from %g to %g, where 0.01 means one percent; or 0 to keep whole hashes.",
						BLOOMX_MIN_P, BLOOMX_MAX_P));
}

/* Checks a user's n and p.  A fractional n, as from count(*) * 1.2, is rounded up. */
BloomxShape
bloomx_make_shape(double n, double p, double max_n)
{
	if (n > 0 && n < 1 && p >= 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("n = %g and p = %g are out of range", n, p),
				errhint(
					"They look swapped: the number of keys comes first, then the false-positive rate."));
	if (!(n >= 1 && n <= max_n))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("number of keys n = %s is out of range", bloomx_format_p(n)),
				errhint("Give the expected number of distinct keys, from 1 to %g.",
						max_n));
	bloomx_check_p(p);
	return (BloomxShape){.n = (uint64) ceil(n), .p = p == 0 ? 0 : p};
}

/* Raises an error unless a filter of this shape fits in one value. */
void
bloomx_check_shape_fits(BloomxShape shape)
{
	if (shape.p == 0 && !bloomx_shape_fits(shape))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("bloom filter of whole hashes is too large"),
				errdetail("One value holds at most %zu keys, which take up to 640 MiB.",
						  BLOOMX_MAX_LIST_HASHES),
				errhint("Use a filter table (bloom_create_table), or a p above 0."));
	if (!bloomx_shape_fits(shape))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("bloom filter for n = %llu and p = %s is too large",
					   (unsigned long long) shape.n, bloomx_format_p(shape.p)),
				errdetail("It needs %.0f MiB, and one value holds at most 640 MiB.",
						  ceil((double) bloomx_estimate_bytes(shape) / (1024 * 1024))),
				errhint("Use a filter table (bloom_create_table), or a larger p."));
}

/* As bloomx_make_shape(), for a filter that must also fit in one value. */
BloomxShape
bloomx_value_shape(double n, double p)
{
	BloomxShape shape = bloomx_make_shape(n, p, BLOOMX_MAX_N);

	bloomx_check_shape_fits(shape);
	return shape;
}

/*
 * Raises an error unless the filter holds this type of key, or none yet.  Keys of
 * another type hash differently, so every one would be a false negative.
 */
void
bloomx_check_key_type(BloomxKeyType of_filter, BloomxKeyType of_key)
{
	if (of_filter != of_key && of_filter != BLOOMX_KEY_NONE)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("bloom filter holds %s keys, not %s",
					   bloomx_key_type_name(of_filter), bloomx_key_type_name(of_key)),
				errhint("Cast the key to %s. A literal or parameter without a type is read as text.",
						bloomx_key_type_name(of_filter)));
}

/* Reports any status but BLOOMX_OK as damage to a value that was valid when it came in. */
void
bloomx_check_stored(BloomxStatus status)
{
	if (status != BLOOMX_OK)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("stored bloom filter is damaged"),
				errdetail("%s", bloomx_describe_damage(status)),
				errhint("Build the filter again from its keys."));
}

/* Raises the error for a status of bloomx_add() other than BLOOMX_OK. */
void
bloomx_check_added(BloomxStatus status, const BloomxFilter *filter,
				   BloomxKeyType key_type)
{
	bloomx_check_key_type(filter->key_type, key_type);
	if (status == BLOOMX_NO_SHAPE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot add keys to a bloom filter that has no shape"),
				errdetail(
					"The filter came from an aggregate over no rows, which never saw n and p."),
				errhint(
					"Give it a shape where it is built: bloom_agg(key, n, p) | bloom_new(n, p)."));
	if (status != BLOOMX_OK && bloomx_is_hash_list(filter))
		bloomx_check_shape_fits((BloomxShape){.n = BLOOMX_MAX_LIST_HASHES + 1});
	if (status != BLOOMX_OK)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("bloom filter is full"),
				errdetail("To keep p = %s it would have to grow past 640 MiB or %d layers.",
						  bloomx_format_p(filter->shape.p), BLOOMX_MAX_LAYERS),
				errhint(
					"Build it again with a larger n, as a filter table if need be (bloom_create_table)."));
}

/* Raises an error unless a filter with this p can lose a key. */
void
bloomx_check_can_remove(double p)
{
	if (p != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot remove keys from a bloom filter with p = %s",
					   bloomx_format_p(p)),
				errdetail(
					"Its keys share their bits, so removing one would lose others."),
				errhint("Build the filter with p = 0, which keeps whole hashes."));
}
