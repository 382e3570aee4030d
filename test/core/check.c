/*
 * check.c
 *	  The test runner, and helpers for making and examining filters.
 */
#include <stdio.h>

#include "check.h"
#include "core/hash.h"
#include "core/host.h"
#include "core/layer.h"

#define MAX_TESTS 100
#define MAX_REPORTS 5

static struct
{
	const char *name;
	void (*run)(void);
} tests[MAX_TESTS];

static int test_count, failed_checks;
static uint64_t random_state;

void
register_test(const char *name, void (*run)(void))
{
	if (test_count == MAX_TESTS)
		abort();
	tests[test_count].name = name;
	tests[test_count++].run = run;
}

void
check(bool passed, const char *condition, const char *file, int line)
{
	if (!passed && ++failed_checks <= MAX_REPORTS)
		printf("  %s:%d: %s\n", file, line, condition);
}

uint64_t
random_below(uint64_t limit)
{
	return bloomx_mix(random_state += BLOOMX_MIX_STEP) % limit;
}

uint64_t *
hashes_of(int64_t first, size_t count)
{
	uint64_t *hashes = bloomx_host_alloc(count * sizeof(uint64_t));

	for (size_t i = 0; i < count; i++)
		hashes[i] = bloomx_hash_integer(first + (int64_t) i, BLOOMX_VALUE_SEED);
	return hashes;
}

BloomxFilter
new_filter(uint64_t n, double p)
{
	BloomxFilter filter;

	bloomx_make_exact(&filter, (BloomxShape){n, p}, BLOOMX_KEY_NONE, NULL, 0);
	return filter;
}

BloomxStatus
add_hashes(BloomxFilter *filter, uint64_t *hashes, size_t count)
{
	BloomxFilter result;

	count = bloomx_keep_new(filter, hashes, count);
	if (count == 0)
		return BLOOMX_OK;

	/* Half of all adds go each way. */
	BloomxStatus status =
		bloomx_add(&result, filter, BLOOMX_KEY_BIGINT, hashes, count, 1, hashes[0] % 2);

	if (status != BLOOMX_OK)
		return status;
	if (result.bytes != filter->bytes)
		free(filter->bytes);
	*filter = result;
	return BLOOMX_OK;
}

void
add_keys(BloomxFilter *filter, int64_t first, size_t count)
{
	uint64_t *hashes = hashes_of(first, count);

	CHECK(add_hashes(filter, hashes, count) == BLOOMX_OK);
	free(hashes);
}

BloomxFilter
filled_filter(uint64_t n, double p, int64_t first, size_t count)
{
	BloomxFilter filter = new_filter(n, p);

	add_keys(&filter, first, count);
	return filter;
}

/* The result needs freeing whatever the status. */
BloomxStatus
unite(BloomxFilter *result, const BloomxFilter *a, const BloomxFilter *b)
{
	bloomx_copy(result, a);

	BloomxStatus status = bloomx_union_into(result, b);

	bloomx_seal(result);
	return status == BLOOMX_OK ? bloomx_check_rate(result) : status;
}

size_t
count_reported(const BloomxFilter *filter, int64_t first, size_t count)
{
	uint64_t *hashes = hashes_of(first, count);
	size_t reported = bloomx_keep_reported(filter, hashes, count);

	free(hashes);
	return reported;
}

bool
same_bytes(const BloomxFilter *a, const BloomxFilter *b)
{
	return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

bool
is_valid(const BloomxFilter *filter)
{
	BloomxFilter parsed;

	return bloomx_validate(&parsed, filter->bytes, filter->size) == BLOOMX_OK;
}

/* Runs all tests, or those whose name contains the argument. */
int
main(int argc, char **argv)
{
	int passed = 0, failed = 0;

	for (int i = 0; i < test_count; i++)
	{
		if (argc > 1 && strstr(tests[i].name, argv[1]) == NULL)
			continue;
		bloomx_choose_kernels();
		random_state = 0;
		failed_checks = 0;
		tests[i].run();
		printf("%s %s\n", failed_checks > 0 ? "FAILED" : "ok    ", tests[i].name);
		failed += failed_checks > 0;
		passed += failed_checks == 0;
	}
	printf("core: %d passed, %d failed\n", passed, failed);
	return failed > 0 || passed == 0;
}
