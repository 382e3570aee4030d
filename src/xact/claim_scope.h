/*
 * claim_scope.h
 *	  How long a claim that no row has used up answers "old" to its own transaction.
 */
#ifndef BLOOMX_XACT_CLAIM_SCOPE_H
#define BLOOMX_XACT_CLAIM_SCOPE_H

/* A number that is never 0.  It stands for one query, or one statement of the client. */
typedef uint32 BloomxScope;

extern BloomxScope bloomx_open_scope(MemoryContext memory);
extern BloomxScope bloomx_set_condition_scope(BloomxScope scope);
extern BloomxScope bloomx_condition_scope(void);
extern BloomxScope bloomx_statement_scope(void);
extern bool bloomx_scope_is_open(BloomxScope scope);
extern void bloomx_check_scope_not_held(BloomxScope scope);

#endif
