"""The source that a short script has for each value of an option."""

FULL = "options=states.StateDictOptions(full_state_dict=True, {})"
WRITERS = {
    "default": "",
    "file-per-tensor": "single_file_per_rank=False",
    "unsynced": "sync_files=False",
    "threads": "thread_count=3",
    "zstd": "_extensions=[dcp._extension.ZStandard()]",
    "safetensors": "serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS",
}
PLANNERS = {"cached": "enable_plan_caching=True", "lowest-rank": "dedup_save_to_lowest_rank=True"}
PLANNERS["unflattened-shards"] = "flatten_sharded_tensors=False"
PLANNERS["cached-with-exports"] = PLANNERS["cached"]
EXPORT = "dcp.save(State().state_dict()['model'], checkpoint_id='export', planner=planner)\n"
_LINE = "init_device_mesh('cpu', (ranks,))"
_GRID = (
    "init_device_mesh('cpu', (2 - ranks % 2, ranks // (2 - ranks % 2)), mesh_dim_names=('a', 'b'))"
)
_BY_COLUMNS = "shard_placement_fn=lambda x: tensor.Shard(int(x.shape[1] % ranks == 0))"
FSDP = {
    "fsdp-rows": "",
    "fsdp-columns": _BY_COLUMNS,
    "fsdp-hybrid": f"mesh=dist.device_mesh.{_GRID}",
}
PLACEMENTS = {
    "rows": (_LINE, "tensor.Shard(0)"),
    "columns": (_LINE, "tensor.Shard(1)"),
    "grid": (_GRID, "tensor.Shard(0), tensor.Shard(1)"),
    "replicated": (_LINE, "tensor.Replicate()"),
}
FSDP_OF_HEAD = {
    "mixed-precision": "mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32)",
    "ignored-heads": "ignored_params={head.weight}",
}
FSDP_SETTINGS = {
    "kept-gathered": "reshard_after_forward=False",
    "always-resharded": "reshard_after_forward=True",
    **{name: f"**(dict({x}) if layer is head else {{}})" for name, x in FSDP_OF_HEAD.items()},
}
LAYER_WRAPPERS = {
    "checkpointed-layers": "dist.algorithms._checkpoint.checkpoint_wrapper.checkpoint_wrapper",
    "compiled-layers": "lambda x: torch.compile(x, backend='eager')",
}
SHARDED = """\
from torch.distributed._shard import sharded_tensor as st
def sharded(state):
    def convert(x):
        first = dist.get_rank() * -(-len(x) // ranks)
        own = st.Shard.from_tensor_and_offsets(x.to_local(), [first, 0], dist.get_rank())
        return st.init_from_local_shards([own] if first < len(x) else [], *x.shape)
    by_rows = lambda x: getattr(x, 'placements', None) == (tensor.Shard(0),)
    model = {k: convert(x) if by_rows(x) else x for k, x in state['model'].items()}
    return state | {'model': model}"""
WHOLE = "gather = lambda x: x.full_tensor() if isinstance(x, tensor.DTensor) else x"
STATISTICS = """\
class Statistics(torch.nn.Module):
    def get_extra_state(self):
        return self.state
    def set_extra_state(self, state):
        self.state = state
model.append(statistics := Statistics())
statistics.state = {'totals': [torch.rand(2), torch.rand(1)], 'seed': seed}"""
OWN_GROUP = "process_group=dist.new_group()"

# The arguments are pinned memory, shared memory, staging in a thread, and copies that do not block.
_STAGER = "stager = dcp.staging.DefaultStager(dcp.staging.StagingOptions(False, {}, {}, False))"
BACKGROUNDS = {
    "blocking-stager": "stager = dcp.staging.BlockingAsyncStager()",
    "default-stager": _STAGER.format(False, False),
    "shared-memory": _STAGER.format(True, False),
    "staging-thread": _STAGER.format(False, True),
    "process": (
        "os.environ['DCP_USE_PREFIX_STORE'] = '1'  # The writers meet at torchrun's store.\n"
        "in_process = dcp.state_dict_saver.AsyncCheckpointerType.PROCESS"
    ),
}

NESTED_OPTIMIZER = """\
class Nested(torch.optim.Optimizer):
    def __init__(self, weights, lr):
        super().__init__(weights, {'lr': lr})
    def step(self, closure=None):
        for x, lr in ((x, y['lr']) for y in self.param_groups for x in y['params']):
            if x.grad is not None:
                zeros = {name: torch.zeros_like(x) for name in ('fast', 'slow')}
                means = self.state[x].setdefault('moments', {'first': zeros})['first']
                x.detach().sub_(lr * sum(y.mul_(0.5).add_(x.grad) for y in means.values()))"""
