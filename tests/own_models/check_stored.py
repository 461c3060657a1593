"""Checks a fixed job against what releases stored of it: `check_stored.py JOB FILE...`.

It prints, as JSON, what each fingerprint says of the job after one row has changed.
"""

import importlib
import json
import pickle
import sys
from pathlib import Path

import shardproof

name, *files = sys.argv[1:]
job = importlib.import_module(name)
built = job.build()
lines = [*(Path(each).read_text() for each in files), shardproof.fingerprint(*built)]
for line in lines:
    shardproof.assert_fingerprint(line, *built)
live = importlib.import_module("shardproof._live.frameworks").live_job(*built)
Path("shard.pickle").write_bytes(pickle.dumps(live.for_a_snapshot()[0]))
job.change(*built)
complaints = []
for line in lines:
    try:
        shardproof.assert_fingerprint(line, *built)
    except AssertionError as error:
        complaints.append([each.strip() for each in str(error).splitlines()[1:]])
print(json.dumps(complaints))
