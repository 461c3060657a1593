"""`shardproof check-resume`: tests whether a training command resumes exactly."""
