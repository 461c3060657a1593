name: shardproof
description: Checks that a training job resumes exactly, or that a change to a library breaks no restore.

inputs:
  command:
    description: A training command to test with `shardproof check-resume`. It is split into words as a shell would split it, but no shell runs it.
  against:
    description: The pinned environment or interpreter for `shardproof run --against`. Give either this or `command`.
  flags:
    description: Further flags for shardproof, which are split in the same way.
  working-directory:
    description: The folder in which shardproof runs.
    default: "."
  artifact-name:
    description: The name under which the report is uploaded. Each use in one workflow run needs its own.
    default: shardproof-report
  python:
    description: The interpreter that runs shardproof itself, in a virtual environment of its own. It must be Python 3.10 or later.
    default: python3

outputs:
  report:
    description: The folder of the report.
    value: ${{ steps.prepare.outputs.report }}

# An input reaches a script only through a variable, so that it can never become part of the script.
runs:
  using: composite
  steps:
    - id: prepare
      name: Check the inputs
      shell: bash
      env:
        SHARDPROOF_INPUT_COMMAND: ${{ inputs.command }}
        SHARDPROOF_INPUT_AGAINST: ${{ inputs.against }}
        SHARDPROOF_INPUT_FLAGS: ${{ inputs.flags }}
        SHARDPROOF_INPUT_FOLDER: ${{ inputs.working-directory }}
        PYTHON: ${{ inputs.python }}
      run: '"$PYTHON" "$GITHUB_ACTION_PATH/scripts/action.py" prepare'

    - id: cache
      name: Restore the packages and environments
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.cache }}
        key: ${{ steps.prepare.outputs.key }}

    - name: Install shardproof
      shell: bash
      env:
        PLAN: ${{ steps.prepare.outputs.plan }}
        PYTHON: ${{ inputs.python }}
      run: '"$PYTHON" "$GITHUB_ACTION_PATH/scripts/action.py" install "$PLAN"'

    - id: check
      name: Run shardproof
      shell: bash
      env:
        PLAN: ${{ steps.prepare.outputs.plan }}
        PYTHON: ${{ inputs.python }}
      run: '"$PYTHON" "$GITHUB_ACTION_PATH/scripts/action.py" check "$PLAN"'

    - name: Upload the report
      if: always() && steps.check.outcome != 'skipped'
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ steps.prepare.outputs.report }}

    # A finding fails the job, and the next run needs the environment all the same. A run that was
    # undecided may have left it unfinished, and a cache cannot be replaced.
    - name: Save the packages and environments
      if: always() && steps.check.outputs.decided == 'true' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.cache }}
        key: ${{ steps.prepare.outputs.key }}
