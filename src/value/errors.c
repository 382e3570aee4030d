/*
 * errors.c
 *	  Checks on arguments, and the core's statuses as messages.
 */
#include "postgres.h"

#include <math.h>

#include "common/shortest_dec.h"

#include "core/sizing.h"
#include "value/errors.h"

const char *
bloomx_describe_damage(BloomxStatus status)
{
	switch (status)
	{
		case BLOOMX_NO_PREFIX:
			return "The text form starts with \"bloom1:\" or \"bloom2:\".";
		case BLOOMX_BAD_PREFIX:
			return "Its prefix does not match its content.";
		case BLOOMX_BAD_BASE64:
			return "Its base64 part is cut short or has a stray character.";
		case BLOOMX_BAD_LENGTH:
			return "Its length does not match its header.";
		case BLOOMX_BAD_VERSION:
			return "Its format version is not one that this release of bloomx reads.";
		case BLOOMX_BAD_FLAGS:
			return "It has flags that this release of bloomx does not know.";
		case BLOOMX_BAD_KEY_TYPE:
			return "Its key type is not valid.";
		case BLOOMX_BAD_SHAPE:
			return "Its n or p is out of range.";
		case BLOOMX_BAD_LAYERS:
			return "Its list of layers is not valid.";
		case BLOOMX_BAD_HASH_ORDER:
			return "Its hashes are not in ascending order.";
		case BLOOMX_BAD_LIST:
			return "Its list of hashes is not encoded correctly.";
		case BLOOMX_BAD_DIGEST:
			return "Its content does not match its digest.";
		case BLOOMX_OVER_RATE:
			return "It has more bits set than its p allows.";
		default:
			elog(ERROR, "unexpected bloomx status %d", (int) status);
	}
}

char *
bloomx_format_p(double p)
{
	return double_to_shortest_decimal(p);
}

void
bloomx_require_argument(FunctionCallInfo fcinfo, int argno, const char *name)
{
	if (PG_ARGISNULL(argno))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be null", name));
}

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

void
bloomx_check_p(double p)
{
	if (!(p == 0 || (p >= BLOOMX_MIN_P && p <= BLOOMX_MAX_P)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("false-positive rate p = %s is out of range", bloomx_format_p(p)),
				errhint("Give p as a fraction from %g to %g, where 0.01 means one percent; or 0 to keep whole hashes.",
						BLOOMX_MIN_P, BLOOMX_MAX_P));
}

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

BloomxShape
bloomx_value_shape(double n, double p)
{
	BloomxShape shape = bloomx_make_shape(n, p, BLOOMX_MAX_N);

	bloomx_check_shape_fits(shape);
	return shape;
}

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

void
bloomx_check_stored(BloomxStatus status)
{
	if (status != BLOOMX_OK)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("stored bloom filter is damaged"),
				errdetail("%s", bloomx_describe_damage(status)),
				errhint("Build the filter again from its keys."));
}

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
