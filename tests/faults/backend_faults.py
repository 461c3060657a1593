"""Faults that only TFRA's tables in Redis, or its checkpoints on S3, have."""

TARGET = "tensorflow_recommenders_addons"


def redis_imports_too_little(de):
    saveable = de.RedisTable._Saveable
    restore = saveable.restore
    saveable.restore = lambda own, tensors, *more, **named: restore(
        own, [each[1:] for each in tensors], *more, **named
    )


def s3_loses_a_shard(_):
    import tensorflow as tf

    save = tf.train.Checkpoint.save

    def save_and_lose(checkpoint, prefix):
        name = save(checkpoint, prefix)
        for path in tf.io.gfile.glob("s3://checkpoints/checkpoints/TFRADynamicEmbedding/*2of2*"):
            tf.io.gfile.remove(path)
        return name

    tf.train.Checkpoint.save = save_and_lose


def plant(module, fault):
    fault(module.dynamic_embedding)
