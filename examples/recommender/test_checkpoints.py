import shardproof

test_checkpoints = shardproof.suites(model="recommender:build")
