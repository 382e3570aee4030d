/*
 * written_claims.c
 *	  The unused claims of a transaction that have left its pending changes.
 *
 * Such a claim is a count of zero in the log, where it makes other transactions wait.  A
 * count of zero does not say for how long the key is old to its own transaction, so that
 * is kept here.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "core/block.h"
#include "table/written_claims.h"

typedef struct Claim
{
	uint64 hash;
	BloomxScope scope;
	SubTransactionId subtransaction;
	char status;
} Claim;

#define SH_PREFIX claims
#define SH_ELEMENT_TYPE Claim
#define SH_KEY_TYPE uint64
#define SH_KEY hash
#define SH_HASH_KEY(table, key) ((uint32) bloomx_mix(key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static pg_attribute_unused()
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* Records a claim of the current subtransaction. */
void
bloomx_keep_claim(BloomxWrittenClaims *claims, uint64 hash, BloomxScope scope)
{
	if (claims->table == NULL)
		claims->table = claims_create(TopTransactionContext, 0, NULL);

	Claim *claim = claims_insert(claims->table, hash, &(bool){false});

	claim->scope = scope;
	claim->subtransaction = GetCurrentSubTransactionId();
	claims->newest = Max(claims->newest, claim->subtransaction);
}

/* Is the key claimed, in a scope that is still open? */
bool
bloomx_has_claim(BloomxWrittenClaims *claims, uint64 hash)
{
	const Claim *claim = claims->table ? claims_lookup(claims->table, hash) : NULL;

	return claim && bloomx_scope_is_open(claim->scope);
}

void
bloomx_use_claim(BloomxWrittenClaims *claims, uint64 hash)
{
	if (claims->table)
		claims_delete(claims->table, hash);
}

void
bloomx_roll_back_claims(BloomxWrittenClaims *claims, SubTransactionId aborted)
{
	claims_iterator iterator;

	if (claims->newest < aborted)
		return;
	claims_start_iterate(claims->table, &iterator);
	for (Claim *claim; (claim = claims_iterate(claims->table, &iterator)) != NULL;)
		if (claim->subtransaction >= aborted)
			claims_delete_item(claims->table, claim);
	claims->newest = aborted - 1;
}
