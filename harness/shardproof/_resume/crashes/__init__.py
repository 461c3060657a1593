"""Tries every state in which a crash can leave a job's folder, for `check-resume --kill`.

A run is recorded with the data of its file operations (`recorder`, `recording`). Each crash state
is built from that record (`tree`, `states`, `candidates`), and the job is started on it (`lanes`,
`forks`). A judge says what the job then resumed from (`watched`, `unwatched`). Faults to which the
job itself reacts, such as a full disk, strike a live run (`faults`, `trials`). `check` gives the
order of all this.
"""
