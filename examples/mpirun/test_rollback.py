"""Tests for `mpirun -np 2 pytest`, on TFRA and Horovod."""

import horovod.tensorflow as hvd
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from tensorflow_recommenders_addons import dynamic_embedding as de

import shardproof
from shardproof.strategies import keys
from shardproof.testing import assert_same_state, slow

hvd.init()


def build():
    tf.keras.backend.clear_session()  # TFRA would reuse the last example's table of this name.
    table = de.keras.layers.HvdAllToAllEmbedding(
        name="user",
        embedding_size=4,
        initializer=tf.keras.initializers.RandomNormal(),
        devices=["/CPU:0"],
        kv_creator=de.CuckooHashTableCreator(
            saver=de.FileSystemSaver(hvd.size(), hvd.rank(), buffer_size=1024)
        ),
    )
    head = tf.keras.layers.Dense(1, kernel_initializer="ones")
    model = tf.keras.Sequential([tf.keras.Input((), dtype=tf.int64), table, head])
    optimizer = de.DynamicEmbeddingOptimizer(tf.keras.optimizers.legacy.Adam(), synchronous=True)
    model.compile(optimizer, loss="mse", run_eagerly=True)
    return model


def train(model, ids):
    model.train_on_batch(np.array(ids), np.ones(len(ids)))


def save(model, folder):
    de.train.DECheckpoint(model=model, optimizer=model.optimizer).save(f"{folder}/ckpt")


def restore(model, folder):
    checkpoint = de.train.DECheckpoint(model=model, optimizer=model.optimizer)
    checkpoint.restore(tf.train.latest_checkpoint(folder))


@pytest.mark.shardproof_mpi(min_ranks=2)
@slow
@given(ids=keys())
def test_rollback(world, ids):
    model = build()
    train(model, ids)
    expected = shardproof.snapshot(model)
    save(model, world.folder)
    world.barrier()  # One rank's save may return before the others have written.
    train(model, ids)  # So that a restore that does nothing fails.
    restore(model, world.folder)
    assert_same_state(expected, shardproof.snapshot(model))


@pytest.mark.shardproof_mpi
@slow
@given(ids=keys())
def test_resharding(world, ids):
    model = build()
    if world.saves:
        train(model, ids)
        train(model, ids)
        world.expected = shardproof.snapshot(model)
        save(model, world.folder)
        world.barrier()
    if world.restores:
        train(model, ids)  # This builds the slots, with other values than those that were saved.
        restore(model, world.folder)
        assert_same_state(world.expected, shardproof.snapshot(model))
