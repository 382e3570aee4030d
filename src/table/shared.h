/*
 * shared.h
 *	  What the writers of filter tables share in memory: claims, and news of changes.
 */
#ifndef BLOOMX_TABLE_SHARED_H
#define BLOOMX_TABLE_SHARED_H

#define BLOOMX_MAX_RESERVATIONS 256

extern uint32 bloomx_changes_announced(Oid relid);
extern void bloomx_announce_change(Oid relid);

extern size_t bloomx_reserve(Oid relid, const uint64_t *hashes, size_t count,
							 TransactionId ended, TransactionId *holder);
extern void bloomx_prefetch_claim(Oid relid, uint64_t hash);
extern bool bloomx_settle_reservations(const bool *keep);
extern void bloomx_release_claims(Oid relid, const uint64_t *hashes, size_t count);
extern void bloomx_release_all_claims(void);

#endif
