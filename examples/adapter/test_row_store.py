import shardproof

test_row_store = shardproof.suites(system="row_store_system:SYSTEM", examples=3, max_ranks=2)
