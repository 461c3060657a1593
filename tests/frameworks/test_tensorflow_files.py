"""The readers of TensorFlow's and Keras 3's files, against the real libraries."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from written import arrays, check, command, described, examples, harms, named_arrays, new_folder

pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = [
    "float32",
    "float16",
    "bfloat16",
    "float64",
    "int8",
    "uint16",
    "int64",
    "complex64",
    "bool",
]
SLICED_DTYPES = ["float32", "float64", "bfloat16", "int64"]  # TensorFlow cannot load them all.


def loaded(path):
    reader = tf.train.load_checkpoint(str(path))
    names = reader.get_variable_to_shape_map()
    return {name: np.asarray(reader.get_tensor(name)).tobytes() for name in names}


@examples(25)
@given(st.data(), st.sampled_from([None, 40, 4000]), harms)
def test_a_checkpoint_of_objects(data, shard_bytes, harms):
    # With a policy, TensorFlow does not write an empty variable.
    arrays = data.draw(named_arrays(SLICED_DTYPES, 1) if shard_bytes else named_arrays(DTYPES))
    variables = {name: tf.Variable(array) for name, array in arrays.items()}
    # A policy cuts variables into slices, and gives each file a few.
    size = shard_bytes and max(shard_bytes, sum(x.nbytes for x in arrays.values()) // 6)
    policy = size and tf.train.experimental.MaxShardSizePolicy(size)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    with new_folder() as folder:
        prefix = tf.train.Checkpoint(model=variables).write(folder / "ckpt", options)
        expected = {f"model/{name}": described(array) for name, array in arrays.items()}
        check(folder, folder / "ckpt", expected, lambda: loaded(prefix), harms)


@examples(10)
@given(
    arrays(SLICED_DTYPES[:3], least=1).filter(np.ndim), st.integers(1, 4), st.integers(0, 2), harms
)
def test_a_partitioned_variable(array, parts, axis, harms):
    with new_folder() as folder:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            partitioner = tf.compat.v1.fixed_size_partitioner(parts, axis % array.ndim)
            tf.compat.v1.get_variable(
                "a/emb", initializer=tf.constant(array), partitioner=partitioner
            )
            session.run(tf.compat.v1.global_variables_initializer())
            tf.compat.v1.train.Saver(save_relative_paths=True).save(session, f"{folder}/model", 9)

        path = folder / "model-9"
        assert command("inspect", folder)[0] == 0
        check(folder, path, {"a/emb": described(array)}, lambda: loaded(path), harms)


def test_tables_strings_and_iterators_in_the_bundle(tmp_path):
    def save(name, words, text="a", taken=1):
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        table.insert(list(words), tf.constant(list(words.values()), tf.int64))
        dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, -2, -3, 4)
        options = tf.data.Options()
        # Otherwise TensorFlow prefetches, and saves however much it has fetched by then.
        options.experimental_optimization.inject_prefetch = False
        iterator = iter(tf.data.Dataset.range(9).with_options(options))
        [next(iterator) for _ in range(taken)]
        state = {"table": table, "dense": dense, "text": tf.Variable([text * 30, ""])}
        tf.train.Checkpoint(**state, iterator=iterator).write(tmp_path / name)
        assert command("inspect", tmp_path / name)[0] == 0
        return command("diff", tmp_path / "first", tmp_path / name)

    words = {f"{'long ' * (number % 9)}{number}": number for number in range(50)}
    assert save("first", words)[0] == 0
    assert save("reordered", dict(reversed(words.items())))[0] == 0
    assert "1 changed, such as '0'" in save("changed", words | {"0": 7})[1]
    assert save("text", words, text="b")[1].count("DIFFERS") == 1
    assert save("position", words, taken=2)[1].count("DIFFERS") == 1


def test_the_latest_is_the_one_that_tensorflow_takes(tmp_path):
    for number in 9, 10, 11:
        tf.train.Checkpoint(step=tf.Variable(number)).write(tmp_path / f"é-{number}")
    for text in [
        '# model_checkpoint_path: "é-11"\nmodel_checkpoint_path: "\\303\\251-9"',
        "model_checkpoint_path:'é-11'\r\n\r\nmodel_checkpoint_path : 'é' '-10' # The last counts.",
    ]:
        (tmp_path / "checkpoint").write_text(text)
        assert f"Read {tf.train.latest_checkpoint(tmp_path)}," in command("inspect", tmp_path)[1]
    for text in "", 'model_checkpoint_path: "é-9', 'model_checkpoint_path: "é-9"\nother: 1':
        (tmp_path / "checkpoint").write_text(text)
        assert command("inspect", tmp_path)[0] != 0


def test_a_saved_model_equals_a_checkpoint_of_the_same_module(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(np.arange(6.0).reshape(3, 2))
    tf.saved_model.save(module, tmp_path / "export")
    tf.train.Checkpoint(model=module).write(tmp_path / "ckpt")
    assert command("diff", tmp_path / "export", tmp_path / "ckpt")[0] == 1
    assert command("diff", tmp_path / "export", tmp_path / "ckpt", "--rename", "^model/=")[0] == 0
    graph = tmp_path / "export" / "saved_model.pb"
    graph.write_bytes(graph.read_bytes()[:-9])
    assert command("inspect", tmp_path / "export")[0] == 1


def test_a_frozen_graph_and_a_model_that_has_lost_its_variables(tmp_path):
    for number in 0, 1:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            ends = (
                {"x": (given := tf.compat.v1.placeholder(tf.float32))},
                {"y": given * float(number)},
            )
            tf.compat.v1.saved_model.simple_save(session, str(tmp_path / str(number)), *ends)
    assert [command("inspect", tmp_path / "0")[0], command("diff", *tmp_path.iterdir())[0]] == [
        0,
        1,
    ]
    tf.saved_model.save(tf.train.Checkpoint(w=tf.Variable(1.0)), tmp_path / "export")
    shutil.rmtree(tmp_path / "export" / "variables")
    assert command("inspect", tmp_path / "export")[0] == 1


def test_two_managers_in_one_folder(tmp_path):
    for side in "ab":
        for name in "critic", "generator":
            state = tf.train.Checkpoint(w=(weight := tf.Variable(0)))
            manager = tf.train.CheckpointManager(state, tmp_path / side, 2, checkpoint_name=name)
            for step in range(2):
                weight.assign(int(side == "b" and step == 0))  # Only the older saves differ.
                manager.save()
    assert (said := command("diff", tmp_path / "a", tmp_path / "b"))[0] == 0, said
    weight.assign(5)
    state.write(tmp_path / "b" / "critic-2")
    assert command("diff", tmp_path / "a", tmp_path / "b")[1].count("'critic-N/w': DIFFERS") == 1


def test_a_keras_models_configuration_is_state(tmp_path):
    def save(name, activation):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input([2]), keras.layers.Dense(2, activation)])
        model.compile("adam", "mse")
        model.fit(np.ones([2, 2]), np.ones([2, 2]), verbose=0, steps_per_epoch=1)
        model.save(tmp_path / f"{name}.keras")
        return command("diff", tmp_path / "first.keras", tmp_path / f"{name}.keras")

    assert [save(name, "relu")[0] for name in ("first", "again")] == [0, 0]
    keras.saving.load_model(tmp_path / "first.keras").save(tmp_path / "loaded.keras")
    assert (said := command("diff", tmp_path / "first.keras", tmp_path / "loaded.keras"))[0] == 0, (
        said
    )
    assert "activation': DIFFERS" in save("other", "relu6")[1]


@examples(12)
@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(1, 9)), min_size=1, max_size=3),
    st.sampled_from(["float32", "bfloat16", "float16"]),
    st.sampled_from(["model.keras", "model.weights.h5", "model.weights.json", "folder"]),
    harms,
)
def test_keras(shapes, dtype, name, harms):
    ids = keras.Input([], dtype="int32")
    layers = [keras.layers.Embedding(*shape, dtype=dtype) for shape in shapes]
    model = keras.Model(ids, [layer(ids) for layer in layers])
    groups = [f"layers/embedding{f'_{at}' * bool(at)}" for at in range(len(layers))]
    expected = {
        f"{x}/vars/0": described(y) for x, y in zip(groups, model.get_weights(), strict=True)
    }
    with new_folder() as folder:
        path = folder if name == "folder" else folder / name
        if "weights" in name:
            largest = max(each.nbytes for each in model.get_weights()) / 1024**3
            model.save_weights(path, max_shard_size=largest if "json" in name else None)
        else:
            model.save(path, zipped=name != "folder")

        def load():
            if "weights" in name:
                model.load_weights(path)
            own = model if "weights" in name else keras.saving.load_model(path)
            return list(map(described, own.get_weights()))

        # Keras itself may crash on a changed byte of HDF5, and only it can judge a configuration.
        harms = [each for each in harms if name == "model.keras" or each[0] not in ("flip", "zero")]
        check(folder, path, expected, load, harms)
