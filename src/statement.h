/*
 * statement.h
 *	  The one meaning of "this statement" for everything that bloomx remembers.
 */
#ifndef BLOOMX_STATEMENT_H
#define BLOOMX_STATEMENT_H

/* Registers the transaction callbacks.  Called once, when the module is loaded. */
extern void bloomx_statement_init(void);

/*
 * A number, never 0, that stays the same while what was read from storage can be
 * trusted.  It rises with each statement of the client, each command that follows a
 * write, each commit or rollback (also a rollback to a savepoint), and whenever a new
 * snapshot has a different xmin.
 */
extern uint64 bloomx_statement(void);

/* The same, but it stays while one message of the client runs command after command. */
extern uint64 bloomx_client_statement(void);

#endif
