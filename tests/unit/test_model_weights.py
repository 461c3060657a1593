"""`diff --weights` and `diff --cast`."""

import pickle

import ml_dtypes
import numpy as np
import pytest

from written import save_safetensors, save_table

ROWS = np.random.default_rng(0).random([16, 4], "f4")
# Two of its layers have names that could stand for something else.
MODEL = {"model.emb.weight": ROWS, "model.scaler.weight": ROWS[0], "head.weight": ROWS + 1}
MODEL["model.codes.ema_count"] = ROWS[1]
OPTIMIZER = {"state": {0: {"exp_avg": ROWS * 2}}, "param_groups": [{"lr": 0.1}]}


def below(start, model):
    return {start + name: array for name, array in model.items()}


WRAPPINGS = {
    "nothing": lambda model: model,
    "a training state": lambda x: {
        "model": x,
        "optimizer": OPTIMIZER,
        "loss": np.ones(()),
        "step": 3,
    },
    "DDP and torch.compile": lambda model: {"state_dict": below("module._orig_mod.", model)},
    "Lightning": lambda x: {"state_dict": below("net.", x), "optimizer_states": [OPTIMIZER]},
    "a moving average": lambda x: {"ema": {k: v * 0.9 for k, v in MODEL.items()}, "model": x},
    "a sampler": lambda model: {"app": {"net": model, "sampler": {"order": np.arange(9)}}},
    "activation checkpointing": lambda model: {
        name.replace("emb.", "emb._checkpoint_wrapped_module."): x for name, x in model.items()
    },
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_an_export_against_whatever_wraps_the_model(ask, tmp_path, wrapping):
    saved = tmp_path / "last.pkl"
    saved.write_bytes(pickle.dumps(WRAPPINGS[wrapping](MODEL)))

    def against(model):
        export = save_safetensors(tmp_path / "export" / "model.safetensors", model).parent
        status, _, result = ask("diff", saved, export, "--weights")
        assert ask("diff", export, saved, "--weights")[0] == status
        return status, [each["name"] for each in result["compared"] if each["differs"]]

    assert against(MODEL) == (0, [])
    for name, array in MODEL.items():
        assert against(MODEL | {name: array + 1}) == (1, [name])
        assert against({k: v for k, v in MODEL.items() if k != name}) == (1, [name])


def test_a_second_model_is_not_dropped(ask, tmp_path):
    for name, critic in (
        ("a", {"critic": {"w": ROWS}}),
        ("b", {"critic": {"w": ROWS + 1}}),
        ("c", {}),
    ):
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps({"model": MODEL} | critic))
    for name in "bc":
        assert (
            "critic.w" in ask("diff", tmp_path / "a.pkl", tmp_path / f"{name}.pkl", "--weights")[1]
        )
        assert ask("diff", tmp_path / "a.pkl", tmp_path / f"{name}.pkl", "--weights")[0] == 1


def test_a_layer_of_a_nested_model_may_have_any_name(ask, tmp_path):
    for number in 0, 1:
        state = {"params": {"sampler": {"w": ROWS + number}, "out": {"w": ROWS}}}
        (tmp_path / f"{number}.pkl").write_bytes(pickle.dumps(state))
    assert ask("diff", tmp_path / "0.pkl", tmp_path / "1.pkl", "--weights")[0] == 1


def test_weights_in_a_file_of_no_known_format_are_not_dropped(ask, tmp_path):
    for number in 0, 1:
        save_safetensors(tmp_path / str(number) / "scale.safetensors", {"w": ROWS[0]})
        (tmp_path / str(number) / "model.dat").write_bytes((ROWS + number).tobytes())
    assert ask("diff", tmp_path / "0", tmp_path / "1", "--weights")[0] == 1


def test_the_slots_of_tensorflow_1_are_no_weights(ask, tmp_path):
    slots = {"emb/Adam": ROWS, "emb/Adam_1": ROWS, "beta1_power": ROWS[0, :1]}
    saved = save_safetensors(tmp_path / "a.safetensors", {"emb": ROWS} | slots)
    export = save_safetensors(tmp_path / "b.safetensors", {"emb": ROWS})
    assert ask("diff", saved, export, "--weights")[0] == 0


def test_the_flags_are_suggested(ask, tmp_path):
    plain = save_safetensors(tmp_path / "a.safetensors", MODEL)
    wrapped = save_safetensors(tmp_path / "b.safetensors", below("module.", MODEL))
    assert "only by a prefix, '' against 'module.'; --weights" in ask("diff", plain, wrapped)[1]
    halves = save_safetensors(wrapped, {k: v.astype("f2") for k, v in MODEL.items()})
    assert "Hint: some dtypes differ; --cast" in ask("diff", plain, halves)[1]


WIDE = np.float32([[1.00390625, 1.01171875, np.nan], [1e-50, 3e38, -0.0]])


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        (WIDE, WIDE.astype(ml_dtypes.bfloat16), 0),
        (
            WIDE,
            (WIDE.view("u4") >> 16).astype("u2").view(ml_dtypes.bfloat16),
            1,
        ),  # Cut, not rounded.
        (WIDE[:1], np.float16([[1.00390625, 1.01171875, -np.nan]]), 0),
        (np.float32([0.0]), np.float16([-0.0]), 1),
        (WIDE, WIDE.astype(ml_dtypes.bfloat16).astype("f4"), 1),
        (ROWS.astype("f2"), ROWS.astype("f2").astype(ml_dtypes.bfloat16), 1),
        (np.int64([1, -5]), np.int32([1, -5]), 0),
        (np.int64([1, 2**32 + 5]), np.int32([1, 5]), 1),
        (np.float32([1, 2]), np.int32([1, 2]), 1),
    ],
)
def test_a_cast_must_be_exact(ask, tmp_path, first, second, status):
    one = save_safetensors(tmp_path / "a.safetensors", {"w": first})
    other = save_safetensors(tmp_path / "b.safetensors", {"w": second})
    assert [ask("diff", *x, "--cast")[0] for x in [(one, other), (other, one)]] == [status, status]
    assert ask("diff", one, other)[0] == 1


def test_a_table_against_its_cast(ask, tmp_path):
    (tables := tmp_path / "tables").mkdir()
    save_table(tables, "user", range(15, -1, -1), ROWS[::-1])
    for rows, status in (ROWS, 0), (ROWS[::-1], 1):
        export = save_safetensors(tmp_path / "a.safetensors", {"user": rows.astype("f2")})
        assert ask("diff", tables, export, "--cast")[0] == status
