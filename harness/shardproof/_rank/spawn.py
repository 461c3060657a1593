"""Stands in for mpirun where a system has no MPI: `spawn.py RANKS FOLDER PROGRAM...`."""

import os
import sys

if __name__ == "__main__":
    ranks, folder, *program = sys.argv[1:]
    job = {**os.environ, "SHARDPROOF_RANKS": ranks, "SHARDPROOF_PEERS": f"{folder}/peers"}
    for rank in range(int(ranks)):
        os.posix_spawn(program[0], program, {**job, "SHARDPROOF_RANK": str(rank)})
    sys.exit(any(os.wait()[1] for _ in range(int(ranks))))
