<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="1" failures="1" errors="0" time="1.2">
  <testsuite name="shardproof" time="1.2" tests="1" failures="1" errors="0" skipped="0">
    <testcase classname="shardproof.toy./venv/bin/python" name="round-trip" time="1.1">
      <failure message="NEW missing-rows-9b8f4fae: table 'user': 1 of 2 rows missing (restore, 1→1 ranks)" type="failure">NEW missing-rows-9b8f4fae: table 'user': 1 of 2 rows missing (restore, 1→1 ranks)
  missing-rows: table 'user': 1 of 2 rows missing (restore, 1→1 ranks)
    key -1 is absent, but should be [0.9452681, 0.64832205] (bits 0x3f71fd17 0x3f25f86f) on rank 0
  missing-rows: slot 'm' of table 'user': 1 of 2 rows missing (restore, 1→1 ranks)
    key -1 is absent, but should be [0.9452681, 0.64832205] (bits 0x3f71fd17 0x3f25f86f) on rank 0
  missing-rows: slot 'v' of table 'user': 1 of 2 rows missing (restore, 1→1 ranks)
    key -1 is absent, but should be [1.9452682, 1.6483221] (bits 0x3ff8fe8c 0x3fd2fc38) on rank 0
  It failed in 2 of 2 plainly launched runs.
  shardproof replay out/cases/missing-rows-9b8f4fae.json --python python</failure>
    </testcase>
  </testsuite>
</testsuites>
