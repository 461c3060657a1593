"""Where tables and checkpoints can live other than in memory and on disk: Redis, and S3."""

from shardproof.system import Exclusion, Option, Server

_IN_REDIS = {"store": ("redis",)}
_ON_S3 = {"files": ("s3",)}
_OWN_SAVING = {**_IN_REDIS, "saver": ("none",)}  # A FileSystemSaver would replace the table's own.
_NEW_SLICES = {"slice_count": ("changing",)}
_LATER_JOBS_SAVE = ("chain", "history", "damage", "interruption")

SERVERS = (
    Server(
        when=_IN_REDIS,
        program="redis-server",
        arguments=(
            *("--bind", "127.0.0.1", "--port", "{port}", "--requirepass", "{secret}"),
            *("--dir", "{folder}", "--save", "86400", "1"),  # So it saves when it is stopped.
        ),
        variables={"SHARDPROOF_REDIS_PORT": "{port}", "SHARDPROOF_REDIS_PASSWORD": "{secret}"},
        install="conda install -c conda-forge redis-server, or sudo apt-get install redis-server",
        state_option="server_state",
    ),
    Server(
        when=_ON_S3,
        program="minio",
        arguments=("server", "--quiet", "--address", "127.0.0.1:{port}", "{folder}"),
        variables={
            "MINIO_ROOT_USER": "shardproof",
            "MINIO_ROOT_PASSWORD": "{secret}",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # It would ask its makers' server for a new release.
            "S3_ENDPOINT": "http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "shardproof",
            "AWS_SECRET_ACCESS_KEY": "{secret}",
            "AWS_SESSION_TOKEN": "",
            "AWS_REGION": "us-east-1",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "AWS_EC2_METADATA_DISABLED": "true",
        },
        install="conda install -c conda-forge minio-server",
        package="tensorflow-io",
        bucket="checkpoints",
    ),
)

STORE = {"store": Option({"memory": 15, "redis": 1})}
OPTIONS = {
    "files": Option({"disk": 15, "s3": 1}, {"store": ("memory",)}),
    "table_store_mode": Option(
        {"in-checkpoint": 3, "dump-files": 3, "left-in-redis": 1}, _OWN_SAVING, is_everyday=True
    ),
    "server_state": Option({"emptied": 3, "kept": 2, "restarted": 1}, _IN_REDIS, is_everyday=True),
    "model_tags": Option({"same": 2, "new-each-job": 1}, _OWN_SAVING),
    "redis_settings": Option(
        {"default": 3, "three-slices": 1, "hashed-slices": 1, "small-batches": 1},
        _IN_REDIS,
        is_everyday=True,
    ),
    "slice_count": Option(
        {"same": 2, "changing": 1},
        {
            "redis_settings": ("default",),
            # A dump has a file for each slice, and an old tag keeps the slices that it had.
            "table_store_mode": ("in-checkpoint", "left-in-redis", None),
            "model_tags": ("same", None),
            # As it is made, a table takes the rows of all whose names start with its own, and
            # raises if their dim differs. A case is undecided if its job cannot be built. So the
            # tables must be layers that exist before the restore, and have only slots beside them.
            "structure": ("subclassed", "functional", "sequential", "containers", "shared"),
            "api": ("layer", None),
            "restrict_policy": ("none",),
        },
    ),
}

# Each shard would move the rows to the new slices, at the same time as the others.
RANK_LIMITS = ((_NEW_SLICES, 1),)

# A space in a name crashes the client, and "a/b" shares its rows with "a_b", with no save at all.
NAME_RULE = (_IN_REDIS, "[^ /]+")

EXCLUSIONS = (
    Exclusion(_IN_REDIS, "Redis, on which only 0.8 has been tested", ("0.6", "0.7")),
    Exclusion(_ON_S3, "S3, on which only 0.8 has been tested", ("0.6", "0.7")),
    Exclusion({**_IN_REDIS, "dtype": ("bfloat16",)}, "a table in Redis has no bfloat16 rows"),
    Exclusion(
        {"table_store_mode": ("left-in-redis",), "server_state": ("emptied",)},
        "rows that are left in Redis go with its data",
    ),
    Exclusion(
        {"table_store_mode": ("left-in-redis",), "suite": ("history", "damage", "interruption")},
        "rows that are left in Redis have no past",
    ),
    Exclusion(
        {"server_state": ("kept", "restarted"), "suite": ("damage", "interruption")},
        "what one failed restore leaves in Redis would be blamed on the next",
    ),
    Exclusion(
        {"model_tags": ("new-each-job",), "suite": _LATER_JOBS_SAVE},
        "a job must know the tag of its checkpoint before it is built",
    ),
    *(
        Exclusion({**_NEW_SLICES, part: ("string",)}, "new slices would follow stray pointers")
        for part in ("key_dtype", "dtype")
    ),
    Exclusion(
        {**_ON_S3, "suite": ("interruption",)},
        "only file operations can be interrupted, not requests",
    ),
)
