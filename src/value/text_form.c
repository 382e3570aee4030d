/*
 * text_form.c
 *	  The text form: a readable prefix, then the stored form in base64.
 *
 * Uses only what libpgcommon has, so that the fuzzer can link it.
 */
#include "c.h"

#include "common/base64.h"
#include "common/shortest_dec.h"

#include "core/host.h"
#include "value/text_form.h"

/* Base64 is converted in steps of so many three-byte groups, to stay cancellable. */
#define STEP_GROUPS ((size_t) 1024 * 1024)

#define PREFIX_SIZE 80

static size_t
format_prefix(const BloomxFilter *filter, char *prefix)
{
	char p[DOUBLE_SHORTEST_DECIMAL_LEN];

	double_to_shortest_decimal_buf(filter->shape.p, p);
	return snprintf(prefix, PREFIX_SIZE,
					"bloom%d:%s:n=%llu:p=%s:", bloomx_format_version(filter),
					bloomx_key_type_name(filter->key_type),
					(unsigned long long) filter->shape.n, p);
}

/* The text form of a sealed filter, in newly allocated memory. */
char *
bloomx_format_text(const BloomxFilter *filter)
{
	char *text = bloomx_host_alloc(PREFIX_SIZE + (filter->size + 2) / 3 * 4);
	char *end = text + format_prefix(filter, text);

	for (size_t done = 0; done < filter->size; done += 3 * STEP_GROUPS)
	{
		int step = (int) Min(3 * STEP_GROUPS, filter->size - done);

		bloomx_host_poll();
		end +=
			pg_b64_encode((void *) (filter->bytes + done), step, end, (step + 2) / 3 * 4);
	}
	*end = '\0';
	return text;
}

static inline bool
is_space(char character)
{
	return character == ' ' || (character >= '\t' && character <= '\r');
}

/*
 * Decodes whole groups of four characters, and returns the number of bytes; or
 * -1 unless they are exactly what the encoder writes.
 */
static int
decode_groups(const char *groups, int length, uint8 *bytes)
{
	int decoded = pg_b64_decode(groups, length, (void *) bytes, length / 4 * 3);
	int tail = decoded - (length / 4 - 1) * 3;
	char last_group[4];

	if (decoded < 1 || tail < 1 ||
		pg_b64_encode((void *) (bytes + decoded - tail), tail, last_group,
					  sizeof(last_group)) < 0)
		return -1;
	return memcmp(last_group, groups + length - sizeof(last_group), sizeof(last_group)) ==
				   0
			   ? decoded
			   : -1;
}

/* Decodes base64 that may have been wrapped or indented. */
static bool
decode(const char *text, size_t length, uint8 *bytes, size_t *size)
{
	size_t step = Min(4 * STEP_GROUPS, length);
	char *packed = bloomx_host_alloc(step);
	const char *end = text + length;
	int decoded = 0;

	for (*size = 0; text < end && decoded >= 0; *size += decoded)
	{
		size_t count = 0;

		bloomx_host_poll();
		for (; text < end && count < step; text++)
			if (!is_space(*text))
				packed[count++] = *text;
		if (count == 0)
			break;
		/* Only padding leaves a part of a group, and nothing may follow it. */
		decoded = *size % 3 == 0 ? decode_groups(packed, (int) count, bytes + *size) : -1;
	}
	bloomx_host_free(packed);
	return decoded >= 0;
}

/*
 * Parses and validates a text form.  On success the filter's bytes are newly
 * allocated, perhaps with some to spare.
 */
BloomxStatus
bloomx_parse_text(BloomxFilter *filter, const char *text)
{
	char prefix[PREFIX_SIZE];
	size_t prefix_length = 0, size;

	while (is_space(*text))
		text++;
	for (size_t i = 0; i < PREFIX_SIZE && text[i]; i++)
		if (text[i] == ':')
			prefix_length = i + 1;
	if (prefix_length == 0 || strncmp(text, "bloom", strlen("bloom")) != 0)
		return BLOOMX_NO_PREFIX;

	size_t length = strlen(text + prefix_length);
	uint8 *bytes = bloomx_host_alloc_value(length / 4 * 3);
	BloomxStatus status = decode(text + prefix_length, length, bytes, &size)
							  ? bloomx_validate(filter, bytes, size)
							  : BLOOMX_BAD_BASE64;

	if (status == BLOOMX_OK && (format_prefix(filter, prefix) != prefix_length ||
								memcmp(prefix, text, prefix_length) != 0))
		status = BLOOMX_BAD_PREFIX;
	if (status != BLOOMX_OK)
		bloomx_host_free_value(bytes);
	return status;
}
