"""Lists the models, optimizers, schedulers and scalers of a PyTorch job."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from shardproof._live import pytorch
from shardproof._live.python_values import PythonValues
from shardproof._live.pytorch import HeldValue
from shardproof._live.torch_tensors import is_sharded, is_tensor
from shardproof._observer.observer import Entry, LiveObject
from shardproof._observer.records import SeenValue
from shardproof._observer.search import Found, attributes_of
from shardproof._observer.summaries import Summariser, array_from, marked

# A scheduler that is made anew at the right step has other values in these, to no effect.
_SCHEDULER_SCRATCH = ("_step_count", "_last_lr", "_is_initial", "_get_lr_called_within_step")
_ENGINE_COUNTERS = ("global_steps", "global_samples", "skipped_steps")


def torch_sources(found: Sequence[Found], stepping: Sequence[Any]) -> Iterator[LiveObject]:
    modules = [x for x in found if x.is_a(torch.nn.Module) and not x.descends_from("KerasSaveable")]
    inner = {id(child) for each in modules for child in each.value.children()}
    roots = [each for each in modules if id(each.value) not in inner]
    optimizers = _innermost([each for each in found if each.is_a(torch.optim.Optimizer)])
    updated = {id(x) for each in optimizers for x in pytorch.weights_of(each.value)}
    entered = {id(each) for each in stepping if isinstance(each, torch.nn.Module)}
    named: list[tuple[str, Any]] = []
    tables: set[str] = set()
    trained = []
    for name, root, _ in roots:
        model = pytorch.unwrapped(root)
        named += model.named_parameters()
        tables |= pytorch.embedding_names(model)
        if entered:
            trains = any(id(each) in entered for each in root.modules())
        else:
            trains = any(id(each) in updated for each in root.parameters())
        trained += [model] if trains else []
        yield LiveObject(name, model, "trained" if trains else "model", partial(_of_model, model))
        for path, each in model.named_modules():
            if Found(path, each, 1).descends_from("ShardedModule") and hasattr(
                each, "fused_optimizer"
            ):
                own = ".".join(
                    filter(None, [name, path.rpartition("module.")[2], "fused_optimizer"])
                )
                optimizers.append(Found(own, each.fused_optimizer, 1))
    for name, optimizer, _ in optimizers:
        yield LiveObject(
            name, optimizer, "optimizer", partial(_of_optimizer, optimizer, named, tables)
        )
    for each in found:
        if _is_scheduler(each):
            yield LiveObject(each.name, each.value, "scheduler", partial(_of_scheduler, each.value))
        elif each.descends_from("GradScaler", "DynamicLossScaler"):
            yield LiveObject(each.name, each.value, "scaler", partial(_of_scaler, each.value))
    for name, copy, _ in _copies_of_weights(found, trained, [weight for _, weight in named]):
        yield LiveObject(name, copy, "other", partial(_of_copy, copy), is_lasting=False)


def settings_of(optimizer: Any, summariser: Summariser) -> list[SeenValue]:
    return _summarised(pytorch.of_groups(optimizer, {}, "", _leaves()), summariser)


def amend_kernel_rates(entry: Entry, summariser: Summariser) -> None:
    """TorchRec's kernels train with a rate of their own, which `param_groups` need not show."""
    for source, _ in entry.seen or ():
        if source.purpose == "optimizer":
            rates = _kernel_rates(source.subject)
            entry.amend(source.subject, [summariser.text(k, "hyperparameter", v) for k, v in rates])


def _kernel_rates(optimizer: Any) -> Iterator[tuple[str, str]]:
    for _, inner in attributes_of(optimizer).get("_optims", ()):
        yield from _kernel_rates(inner)
    kernel: Any = attributes_of(optimizer).get("_emb_module")
    if hasattr(kernel, "get_learning_rate"):
        for table in optimizer.params:
            yield f"the kernel's rate for {table}", repr(float(kernel.get_learning_rate()))


def _innermost(optimizers: list[Found]) -> list[Found]:
    """A wrapper shares the state of what it wraps, or has none. TorchRec's are found by model."""
    by_state: dict[int, Found] = {}
    for each in optimizers:
        own = attributes_of(each.value)
        if "state" in own and "param_groups" in own and not each.descends_from("FusedOptimizer"):
            earlier = by_state.get(id(own["state"]))
            is_wrapper = any(isinstance(x, torch.optim.Optimizer) for x in own.values())
            if not earlier or not is_wrapper:
                by_state[id(own["state"])] = each._replace(name=(earlier or each).name)
    return [x for x in by_state.values() if not any(map(_has_no_data, pytorch.weights_of(x.value)))]


def _is_scheduler(found: Found) -> bool:
    """Those of timm and DeepSpeed have no base class in PyTorch."""
    kind = type(found.value)
    if not (hasattr(kind, "state_dict") and hasattr(kind, "step")) or hasattr(kind, "zero_grad"):
        return False
    is_named_so = any(re.search("Schedule|LR|Cycle", each.__name__) for each in kind.__mro__)
    return is_named_so and "optimizer" in attributes_of(found.value)


def _copies_of_weights(
    found: Sequence[Found], models: Sequence[Any], weights: Sequence[Any]
) -> Iterator[Found]:
    """A moving average is often a plain list or dictionary, with a tensor for each weight."""
    layouts = []
    for model in models:
        own = list(model.parameters())
        listed = [x for _, x in model.named_parameters(remove_duplicate=False)]
        choices = own, [x for x in own if x.requires_grad], [*listed, *model.buffers()]
        layouts += [_shapes(each) for each in choices if each]
    counts = {sum(each.values()) for each in layouts}
    taken = {_address(x) for each in weights for x in (each, each.grad) if x is not None}
    for each in found:
        if type(each.value).__name__ in ("dict", "OrderedDict", "list", "tuple"):
            items = list(each.value.values() if each.is_a(dict) else each.value)
            is_alike = len(items) in counts and all(
                issubclass(type(x), torch.Tensor) for x in items
            )
            # A tensor that has no memory has the address 0.
            if (
                is_alike
                and _shapes(items) in layouts
                and {0, *taken}.isdisjoint(map(_address, items))
            ):
                yield each


def _has_no_data(tensor: Any) -> bool:
    is_local = is_tensor(tensor) and not is_sharded(tensor)
    return is_local and (torch.nn.parameter.is_lazy(tensor) or tensor.is_meta)


def _shapes(tensors: Iterable[Any]) -> Counter[tuple[int, ...]]:
    return Counter(tuple(x.shape) for x in tensors if not torch.nn.parameter.is_lazy(x))


def _address(tensor: Any) -> int:
    local = getattr(tensor, "_local_tensor", tensor)
    is_plain = type(local) in (torch.Tensor, torch.nn.Parameter) and not local.is_sparse
    return local.data_ptr() if is_plain else id(tensor)


def _of_model(model: Any, summariser: Summariser) -> list[SeenValue]:
    held = list(pytorch.of_model(model, _leaves(), _local_state(model)))
    tables = pytorch.embedding_names(model)
    is_saved = {each.name for each in held if each.endings}
    held = [x._replace(role="buffer" if x.is_buffer else x.role) for x in held]
    held = [x._replace(role="table") if x.name in tables else x for x in held]
    values = _summarised(held, summariser)
    values = marked(values, lambda each: each.name not in is_saved, is_scratch=True)
    if not values:
        return []
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    settings = {"frozen weights": repr(frozen)}
    values += [summariser.text(k, "hyperparameter", v) for k, v in settings.items()]
    counters = {k: v for k, v in attributes_of(model).items() if k in _ENGINE_COUNTERS}
    if type(model).__name__.endswith("Engine"):
        values += summariser.tree("", "counter", counters)
    return values


def _local_state(model: Any) -> dict[str, Any]:
    """For the first FSDP `state_dict` would gather the weights, and for ZeRO 3 it has none."""
    weights = dict(model.named_parameters())
    if pytorch.has_flat_weights(model) or any(hasattr(x, "ds_tensor") for x in weights.values()):
        shards = {name: getattr(each, "ds_tensor", each) for name, each in weights.items()}
        return {**shards, **dict(model.named_buffers())}
    return dict(model.state_dict())


def _of_optimizer(
    optimizer: Any, named: list[tuple[str, Any]], tables: set[str], summariser: Summariser
) -> list[SeenValue]:
    def is_table(weight: str | None) -> bool:
        """A fused optimizer knows only the end of a table's name."""
        return weight in tables or any(each.endswith(f".{weight}") for each in tables if is_keyed)

    is_keyed = bool(getattr(optimizer, "params", None))
    held = list(pytorch.of_optimizer(named, optimizer, "", _leaves()))
    held = [
        x._replace(role="slot") if x.role == "dense-slot" and is_table(x.owner) else x for x in held
    ]
    values = _summarised(held, summariser)
    if not is_keyed:
        # These are plain tensors, or the master copies of weights of lower precision.
        known = {id(weight) for _, weight in named}
        values += [
            summariser.array(f"parameter {at}", "weight", array_from(weight))
            for at, weight in enumerate(pytorch.weights_of(optimizer))
            if id(weight) not in known
        ]
    return values


def _of_scheduler(scheduler: Any, summariser: Summariser) -> list[SeenValue]:
    held = (
        each._replace(role="scheduler", name=each.endings[0])
        for each in pytorch.of_scheduler(scheduler, "", _leaves(scheduler.optimizer))
    )
    values = _summarised(held, summariser)
    # timm's keeps the score that it was last given, and never looks at it again.
    others = ("metric",) if type(scheduler).__module__.startswith("timm.") else ()
    return marked(
        values, lambda x: x.name.endswith((*_SCHEDULER_SCRATCH, *others)), is_scratch=True
    )


def _of_scaler(scaler: Any, summariser: Summariser) -> list[SeenValue]:
    if hasattr(scaler, "state_dict"):
        return summariser.tree("", "scaler", scaler.state_dict())
    numbers = {k: v for k, v in vars(scaler).items() if isinstance(v, (int, float))}
    return summariser.tree("", "scaler", numbers)


def _of_copy(copy: Any, summariser: Summariser) -> list[SeenValue]:
    return summariser.tree("", "weight", copy)


def _leaves(*listed: Any) -> pytorch.Leaves:
    def is_listed(value: Any) -> bool:
        return isinstance(value, (torch.nn.Module, torch.optim.Optimizer)) or any(
            value is each for each in listed
        )

    return PythonValues(is_tensor, is_listed).leaves


def _summarised(held: Iterable[HeldValue], summariser: Summariser) -> list[SeenValue]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        held = list(held)
    values = []
    for each in held:
        if each.text is not None:
            value = summariser.text(each.name, each.role, each.text)
        elif _has_no_data(each.value):
            continue
        else:
            array = array_from(each.value)
            by_rows = each.role in ("table", "slot") and bool(array.shape)
            value = summariser.array(each.name, each.role, array, by_rows)
        # A slot goes by its place, since its weight has no name if the model has been replaced.
        key = each.endings[-1] if each.owner else each.name
        values.append(value._replace(key=key, is_local=each.is_local))
    return values
