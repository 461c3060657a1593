"""Names the environment variables through which the driver instructs a process of the job."""

CHANNEL_VARIABLE = "SHARDPROOF_OBSERVED"  # The folder through which the observer talks.
IMPORTS_VARIABLE = "SHARDPROOF_IMPORTS"  # A folder for notes on what each process has imported.
SERVERS_VARIABLE = "SHARDPROOF_SERVERS"  # A folder with the sockets of the fork servers.
FORKS_VARIABLE = "SHARDPROOF_FORKS"  # A folder that gets a file with the id of each fork.
LATE_VARIABLE = "SHARDPROOF_LATE_THREADS"
NOTICE_VARIABLE = "SHARDPROOF_NOTICE"  # The number of a line, and a folder for the next two files.
NOTICE_GIVEN = "given"  # It says whether the job has a handler, and names the line.
NOTICE_RETURNED = "returned"  # The handler has returned to the loop.
# Of this process's rank and of their count. srun alone sets the last; an allocation does not.
RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
