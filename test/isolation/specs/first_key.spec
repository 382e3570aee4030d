# Two first adds agree on a filter table's key type.

setup    { SELECT bloom_create_table('f', 1000); }
teardown { DROP TABLE f; }

session a
setup           { BEGIN; }
step a_bigint   { SELECT bloom_remember('f', 1); }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_bigint   { SELECT bloom_remember('f', 2); }
step b_text     { SELECT bloom_remember('f', '2'); }

permutation a_bigint b_bigint a_commit
permutation a_bigint b_text a_commit
permutation a_bigint b_text a_rollback
