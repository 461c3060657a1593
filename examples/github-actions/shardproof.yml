# Copy this to .github/workflows/, and keep the job that you need. In place of OWNER, name the
# account whose copy of shardproof you use.
name: shardproof
on: [push, pull_request]

jobs:
  resume:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: OWNER/shardproof@main
        with:
          command: python train.py --out {dir}
          flags: --kill

  # This job is for a fork of TFRA, whose environment needs Open MPI.
  library:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: sudo apt-get update && sudo apt-get install -y openmpi-bin libopenmpi-dev
      - uses: OWNER/shardproof@main
        with:
          against: tfra-0.8
          flags: --overlay . --budget 300
          artifact-name: shardproof-library
