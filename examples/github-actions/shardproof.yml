# Copy this to .github/workflows/ in a project whose requirements.txt includes shardproof.
name: shardproof
on: [push, pull_request]

jobs:
  checkpoints:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        env: [tfra-0.8, tfra-0.7]
    env:
      # An environment links to its interpreter, so both go into the folder that is cached.
      SHARDPROOF_CACHE: /home/runner/.cache/shardproof
      UV_PYTHON_INSTALL_DIR: /home/runner/.cache/shardproof/interpreters
      UV_PYTHON_PREFERENCE: only-managed
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: |
          sudo apt-get update
          sudo apt-get install -y openmpi-bin libopenmpi-dev cmake g++ make
      - run: pip install -r requirements.txt
      # The key changes with the environment's lock files, and with the version of MPI.
      - id: cache-key
        run: |
          key=$(shardproof env key ${{ matrix.env }})
          echo "key=$key" >> "$GITHUB_OUTPUT"
      - uses: actions/cache@v4
        with:
          path: ${{ env.SHARDPROOF_CACHE }}
          key: shardproof-ubuntu-24.04-${{ steps.cache-key.outputs.key }}
      - run: shardproof run --env ${{ matrix.env }} --budget 300
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shardproof-report-${{ matrix.env }}
          path: shardproof-report
