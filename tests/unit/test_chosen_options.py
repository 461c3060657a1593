"""--option narrows what is drawn, and a case that needs a missing server says so."""

import pytest

from shardproof._cases.steps import Save
from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.space import Space
from shardproof._cases.support import options_of, unsupported
from shardproof._config.settings import make_settings
from shardproof._core.errors import UsageError
from shardproof._core.registry import all_systems
from shardproof._search.coverage import Coverage
from support import assert_refused, make_history


@pytest.mark.parametrize(
    ("system", "texts", "expected"),
    [
        ("tfra", ["Table_Store_Mode = Left-In-Redis"], {"store": "redis", "saver": "none"}),
        ("tfra-horovod", ["files=s3", "buffer_size=4"], {"files": "s3", "buffer_size": 4}),
        ("torchrec", ["zch_size=tight"], {"collision": "zch", "zch_size": "tight"}),
    ],
)
def test_every_case_has_the_values_and_those_that_they_depend_on(system, texts, expected):
    settings = make_settings({"system": system, "option": texts})
    capabilities = settings.system.capabilities.restricted_to(settings.options)
    for suite in settings.suites.values():
        for seed in "abc":
            case = draw_case(suite.cases, Space(system, capabilities, suite.name, 8), seed)
            assert options_of(case, capabilities).items() >= expected.items()
            assert unsupported(case, capabilities) is None


def test_a_history_keeps_to_the_chosen_save_paths():
    settings = make_settings({"option": ["save_path=write,manager"], "suite": ["history"]})
    capabilities = settings.system.capabilities.restricted_to(settings.options)
    space = Space(settings.system.name, capabilities, "history", 2)
    cases = [draw_case(settings.suites["history"].cases, space, seed) for seed in "abcdefgh"]
    used = {step.save_path for case in cases for step in case.steps if isinstance(step, Save)}
    assert used == {"write", "manager"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"option": ["stor=redis"]}, "has no such option; it has save_path, store"),
        ({"option": ["store"]}, "give store= and some of memory,redis"),
        ({"option": ["store=redis", "files=s3"]}, "cannot be drawn"),
        ({"option": ["table_store_mode=left-in-redis", "server_state=emptied"]}, "go with its"),
        ({"option": ["files=s3"], "suite": ["interruption"]}, "only file operations"),
    ],
)
def test_what_cannot_be_drawn_is_refused(flags, cause):
    with pytest.raises(UsageError, match=cause):
        make_settings(flags)


def test_a_missing_server_is_never_a_silent_pass(store):
    store.system = "served"
    advice = "no-such is not installed; install it with: get it"
    assert_refused(store.run("run", "--option", "save_path=numbered"), advice)
    case = make_history("history", 1, [1], Save(), Save(), system="served", save_path="numbered")
    assert_refused(store.replay(case), advice)
    result = store.run("run", "--suite", "history", "--examples", 2, "--seed", 1)
    assert (result.status, advice in result.stderr) == (0, True), result


def test_an_option_named_optimizers_does_not_hide_the_optimizers(toy):
    gaps = Coverage(all_systems()["orbax"].capabilities).gaps()
    assert ("lion" in gaps["optimizers"], "two" in gaps["optimizers_option"]) == (True, True)
    assert "optimizers: sgd, momentum, adagrad, rmsprop, adam, lion" in toy.run("systems").stdout


def test_the_listing_of_one_system_explains_its_options_and_loaders(toy):
    listed = toy.run("systems", "orbax").stdout
    assert listed.startswith("orbax: ")
    assert "\n  zarr: The version of Zarr." in listed
    assert "\n  as-numpy: Each process restores whole NumPy arrays." in listed
    assert "sharding_policy" not in listed
