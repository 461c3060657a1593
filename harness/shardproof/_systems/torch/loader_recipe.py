"""The part of a short script that loads a model, or some of its tables, without its optimizer."""

from shardproof._systems.torch.dcp_recipe import DcpRecipe
from shardproof._systems.torch.recipe_parts import FULL

_CONVERSION = """\
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
dcp_to_torch_save({}, converted := f'converted{{os.getpid()}}.pt')"""
# A script's full state dict is a pair, so it is first written again with the model under its name.
_MODEL_ALONE = """\
from torch.distributed.checkpoint import format_utils
torch.save(dict(model=torch.load({path})[0]), whole := f'model{{os.getpid()}}.pt')
"""
_EACH_MODULE = """\
options = states.StateDictOptions(keep_submodule_prefixes=False{settings})
for at in {numbers}:
    own = states.get_model_state_dict(model, submodules={{layers[at]}}, options=options)
    state = dict(model={{f'{{at}}.{inner}{{key}}': x for key, x in own.items()}})
    dcp.load({state}, checkpoint_id={path})
    states.set_model_state_dict(model, {{layers[at]: own}}, options=options)"""
# Each fills `state`, which has the model's state dict under 'model'.
_LOADERS = {
    "each-rank-alone": "dcp.load({state}, checkpoint_id={path}, no_dist=True)",
    "partial": (
        "state['added'] = torch.zeros(1)\n"
        "partial = dcp.DefaultLoadPlanner(allow_partial_load=True)\n"
        "dcp.load({state}, checkpoint_id={path}, planner=partial)"
    ),
    "into-meta": (
        "on_meta = lambda x: x.to('meta') if torch.is_tensor(x) else x\n"
        "state['model'] = {{k: on_meta(v) for k, v in state['model'].items()}}\n"
        "dcp.load({state}, checkpoint_id={path})"
    ),
    "unflattened": (
        "flat = {{{prefix!r} + key: x for key, x in state['model'].items()}}\n"
        "dcp.load(flat, checkpoint_id={path}, planner=dcp.DefaultLoadPlanner(False, False))"
    ),
    "converted-to-dcp": (
        _MODEL_ALONE + "format_utils.torch_save_to_dcp(whole, whole + '.dcp')\n"
        "dcp.load({state}, checkpoint_id=whole + '.dcp')"
    ),
    "broadcasting-reader": (
        _MODEL_ALONE + "reader = format_utils.BroadcastingTorchSaveReader(whole)\n"
        "dcp.load({state}, storage_reader=reader, planner=format_utils.DynamicMetaLoadPlanner())"
    ),
}


class LoaderRecipe(DcpRecipe):
    @property
    def _is_left_out(self) -> bool:
        return bool(self.options["extras"] == "frozen-left-out")

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> str:
        strict = not (tables or self._is_left_out)
        settings, lines = f"strict={strict}", []
        is_stateful = self.options.get("state") == "stateful"
        handed = "{'job': state}" if is_stateful else "state"
        numbers = [self.tables.index(self.table(name)) for name in tables]
        if loader == "each-module":
            more = ", strict=False" + ", ignore_frozen_params=True" * self._is_left_out
            inner = "0." * (self.options["structure"] == "nested")
            return _EACH_MODULE.format(
                inner=inner, settings=more, numbers=numbers, state=handed, path=checkpoint
            )
        chosen = f"submodules={{layers[x] for x in {numbers}}}" * (loader == "submodules")
        left_out = "options=states.StateDictOptions(ignore_frozen_params=True)" * self._is_left_out
        wanted = self.call("states.get_model_state_dict", "model", chosen, left_out)
        is_broadcast = loader == "converted" or (save_path == "full" and loader not in _LOADERS)
        if loader == "converted":
            lines = [_CONVERSION.format(checkpoint)]
            wanted = "torch.load(converted)['job']" if is_stateful else "torch.load(converted)"
            wanted += "['model']"
        elif is_broadcast:
            lines = ["model.to_empty(device='meta')"] if loader == "meta-model" else []
            wanted = f"torch.load({checkpoint})[0]"
        elif loader == "broadcasting-reader":
            wanted = self.call("states.get_model_state_dict", "model", FULL.format("strict=True"))
            settings += ", full_state_dict=True"
        if tables:
            prefixes = tuple(f"{number}." for number in numbers)
            wanted = f"{{k: v for k, v in {wanted}.items() if k.startswith({prefixes})}}"
        if is_broadcast:
            lines.append(f"state = {{'model': {wanted} if dist.get_rank() == 0 else {{}}}}")
            settings += ", full_state_dict=True, broadcast_from_rank0=True"
        else:
            loading = _LOADERS.get(loader, "dcp.load({state}, checkpoint_id={path})")
            lines.append(f"state = {{'model': {wanted}}}")
            prefix = "job.model." if is_stateful else "model."
            lines.append(loading.format(state=handed, path=checkpoint, prefix=prefix))
        options = f"options=states.StateDictOptions({settings})"
        lines.append(f"states.set_model_state_dict(model, state['model'], {options})")
        lines += ["weights = [x.weight for x in layers]"] if loader == "meta-model" else []
        return "\n".join(lines)
