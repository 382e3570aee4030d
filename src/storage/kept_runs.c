/*
 * kept_runs.c
 *	  What a view keeps of the log's larger runs from one reading to the next.
 *
 * Such a run is stored apart from its row, and once it has been merged VACUUM can remove
 * its bytes.  A view that outlasts its snapshot therefore takes copies, as long as the log
 * is small.  Otherwise it only borrows the runs, and ends when one is deleted.
 */
#include "postgres.h"

#include "contexts.h"
#include "storage/contents.h"

#define MAX_COPIED_BYTES ((size_t) 1024 * 1024)

typedef struct KeptRun
{
	uint64 id;
	uint64 reading; /* the last that listed it */
	MemoryContext memory;
	BloomxReader *copy;           /* of a visible run */
	BloomxUnseenContent *content; /* of an unseen one */
} KeptRun;

static KeptRun *
keep(BloomxContents *contents, uint64 id)
{
	bool is_known;

	if (contents->kept_runs == NULL)
		contents->kept_runs = hash_create("bloomx kept runs", 16,
										  &(HASHCTL){.keysize = sizeof(uint64),
													 .entrysize = sizeof(KeptRun),
													 .hcxt = contents->memory->parent},
										  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	KeptRun *kept = hash_search(contents->kept_runs, &id, HASH_ENTER, &is_known);

	if (!is_known)
		*kept = (KeptRun){.id = id};
	if (kept->memory == NULL)
		kept->memory = AllocSetContextCreate(contents->memory->parent, "bloomx kept run",
											 ALLOCSET_SMALL_SIZES);
	kept->reading = contents->readings;
	return kept;
}

static void
drop_unlisted(BloomxContents *contents)
{
	HASH_SEQ_STATUS scan;

	if (contents->kept_runs == NULL || hash_get_num_entries(contents->kept_runs) == 0)
		return;
	hash_seq_init(&scan, contents->kept_runs);
	for (KeptRun *kept; (kept = hash_seq_search(&scan)) != NULL;)
	{
		if (kept->reading == contents->readings)
			continue;
		if (kept->memory)
			MemoryContextDelete(kept->memory);
		hash_search(contents->kept_runs, &kept->id, HASH_REMOVE, NULL);
	}
}

/*
 * Call for a head that has just been read, while its snapshot is in use.  A connection
 * that reads the log only once would gain nothing from copies.
 */
void
bloomx_keep_runs(BloomxContents *contents)
{
	BloomxLog *log = &contents->head.log;
	MemoryContext caller = CurrentMemoryContext;
	size_t bytes = 0;

	for (int i = 0; i < log->runs.count; i++)
		bytes += log->runs.items[i].is_apart ? log->runs.items[i].bytes : 0;
	contents->borrows =
		bytes > (contents->readings > 1 && bloomx_may_copy() ? MAX_COPIED_BYTES : 0);
	for (int i = 0; i < log->runs.count && !contents->borrows; i++)
	{
		BloomxRun *run = &log->runs.items[i];
		KeptRun *kept = run->is_apart ? keep(contents, run->checksum) : NULL;

		if (kept == NULL)
			continue;
		MemoryContextSwitchTo(kept->memory);
		run->reader = kept->copy =
			kept->copy ? kept->copy : bloomx_reader_copy(run->reader);
	}
	foreach_ptr (BloomxUnseenRun, run, log->unseen)
	{
		KeptRun *kept = run->list ? NULL : keep(contents, run->id);

		if (kept == NULL)
			continue;
		MemoryContextSwitchTo(kept->memory);
		run->content = kept->content =
			kept->content ? kept->content : bloomx_unseen_content();
	}
	MemoryContextSwitchTo(caller);
	drop_unlisted(contents);
}

/* Frees what is too large to keep between transactions.  Cannot fail. */
void
bloomx_trim_contents(BloomxContents *contents)
{
	bloomx_prefilter_trim(&contents->prefilter);
	bloomx_prefilter_trim(&contents->unseen_prefilter);
	foreach_ptr (BloomxUnseenRun, run, contents->head.log.unseen)
		if (run->content)
			bloomx_trim_unseen(run->content);
}
