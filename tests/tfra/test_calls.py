"""The seldom drawn ways to call TFRA's save paths restore exactly, or show just their known bug."""

import pytest

from shardproof._cases.steps import Restore
from shardproof._check.failures import failures
from shardproof._check.restores import restore_differences
from shardproof._config.settings import make_settings
from shardproof._search.testbed import open_testbed
from shardproof._systems.tfra.calls import WARM_STARTS
from support import make_case

pytestmark = pytest.mark.extended

KEYS = {"user": list(range(9)), "item": [3, 4]}
SAVER_CALLS = ["step-variable", "padded-step", "no-step", "meta-graph", "sharded", "own-state-file"]
CALLBACK_CALLS = ["best-only", "quietly-best", "each-batch", "second-epoch"]
LISTED = {"save_path": "tfra-saver", "saver": "none", "saver_call": "listed-variables"}
NEW_SLICES = {"store": "redis", "slice_count": "changing"}


@pytest.fixture(scope="module")
def testbed(request, tmp_path_factory):
    settings = {"system": request.param, "out": str(tmp_path_factory.mktemp("out"))}
    with open_testbed(make_settings(settings)) as opened:
        yield opened


def findings(testbed, ranks, options, restore=None, keys=KEYS, optimizer="adam"):
    """Returns the entries that the case meets. A difference that meets none is given as it is."""
    system = testbed.settings.system.name
    case = make_case(ranks, keys, system=system, options=options, optimizer=optimizer)
    case = case.model_copy(update={"steps": [*case.steps[:-1], restore or case.steps[-1]]})
    play = testbed.cluster(None, plain=False).play(case)
    assert play.restores or play.failures
    found = set()
    for each in [*failures(play), *restore_differences(play)]:
        found |= {entry.id for entry in testbed.catalogue.known(case, each)} or {repr(each)}
    return found


def named(options):
    return "-".join(options.values())


@pytest.mark.parametrize("testbed", ["tfra"], indirect=True)
class TestOneProcess:
    @pytest.mark.parametrize(
        "options",
        [
            *({**LISTED, "saver_call": each} for each in SAVER_CALLS),
            {**LISTED, "classes": "for-horovod", "saver": "file-system"},
            {"classes": "for-horovod", "slot_names": "short", "saver_arguments": "no-ranks"},
            {"saver_arguments": "own-folder", "io_device": "localhost"},
            {"save_path": "save-model", "export_call": "no-options"},
        ],
        ids=named,
    )
    def test_two_devices(self, testbed, options):
        assert findings(testbed, [2, 2], options) == set()

    @pytest.mark.parametrize("call", ["same-shards", "named-files"])
    def test_files(self, testbed, call):
        assert findings(testbed, [1, 1], {"save_path": "files", "file_call": call}) == set()

    @pytest.mark.parametrize("loader", ["warm-start", *WARM_STARTS])
    @pytest.mark.parametrize(
        ("name", "known"), [("a", set()), ("a.b", {"tfra-warm-start-garbles-names"})]
    )
    def test_a_warm_start_leaves_a_longer_name_alone(self, testbed, loader, name, known):
        restore, keys = Restore(loader=loader, tables=[name]), {name: [1, 2], f"{name}2": [3]}
        assert findings(testbed, [2, 2], LISTED, restore, keys) == known

    @pytest.mark.parametrize(
        ("options", "known"),
        [
            ({"server_state": "emptied"}, set()),
            (
                {"server_state": "kept", "saver": "none", "table_store_mode": "left-in-redis"},
                {"tfra-redis-new-slices-corrupt-rows"},
            ),
        ],
    )
    def test_new_slices_are_safe_only_in_an_empty_server(self, testbed, options, known):
        assert findings(testbed, [1, 1], NEW_SLICES | options) == known


@pytest.mark.parametrize("testbed", ["tfra-horovod"], indirect=True)
class TestHorovod:
    @pytest.mark.parametrize(
        "options",
        [
            *({"save_path": "hvd-saver", "saver_call": each} for each in SAVER_CALLS),
            {"save_path": "hvd-saver", "saver_arguments": "own-folder", "slot_names": "short"},
            {"save_path": "manager", "saver_arguments": "own-folder", "io_device": "localhost"},
            *({"save_path": "save-model", "export_call": x} for x in ("old-name", "no-traces")),
            *({"save_path": "callback", "callback_call": x} for x in CALLBACK_CALLS),
            *({"save_path": x, "checkpoint_call": "other-restore"} for x in ("manager", "write")),
            {"checkpoint_call": "with-step"},
        ],
        ids=named,
    )
    def test_another_rank_count(self, testbed, options):
        assert findings(testbed, [2, 3], options) == set()

    def test_a_function_in_the_graph_stops_a_saver_with_a_list(self, testbed):
        options = {"save_path": "hvd-saver", "saver_call": "listed-variables"}
        known = findings(testbed, [2, 2], options, optimizer="ftrl")
        assert known == {"tfra-listed-table-cannot-save"}
