"""Checks a transformers model's weights against its config.json."""

import re
from typing import Any

from shardproof._files.contents import Checkpoint

_EMBEDDING = re.compile(
    r"(.*[./])?(embed_tokens|wte|word_embeddings|tok_embeddings|embed_in|shared)"
    r"[./](weight|embeddings)(:0)?"
)
_HEADS = ("lm_head.weight", "lm_head.decoder.weight", "cls.predictions.decoder.weight")
_LAYER = re.compile(r"(?:^|[./])(?:layers?|h|blocks?)(?:\.|_\._)(\d{1,6})[./]")
_REUSE = re.compile("stack|group|uniq|physical|shar")
_REPEATS = re.compile("cycle|loop|recur|repeat|shar")
_LAYER_COUNTS = ("num_hidden_layers", "n_layer", "n_layers")
_WIDTHS = (
    "hidden_size",
    "n_embd",
    "d_model",
    "dim",
    "embedding_size",
    "word_embed_proj_dim",
    "n_embed",
    "emb_dim",
    "d_embed",
    "input_embedding_size",
    "embedding_dim",
)


def tied_head(config: dict[str, Any], checkpoint: Checkpoint) -> dict[str, str]:
    """A head that is tied to the embedding is left out of safetensors files, and is in others."""
    embeddings = _embeddings(checkpoint) if config else []
    is_tied = config.get("tie_word_embeddings", True) and len(embeddings) == 1
    return dict.fromkeys(_HEADS, embeddings[0]) if config and is_tied else {}


def check_against_config(config: dict[str, Any], checkpoint: Checkpoint) -> None:
    vocabulary = config.get("vocab_size")
    if not isinstance(vocabulary, int):
        return
    weights = checkpoint.weights
    heads = [name for name in weights if "lm_head" in name]
    is_tied = config.get("tie_word_embeddings", True)
    # Such a model does not take its shapes from these numbers alone.
    is_unusual = any(key.endswith("_config") or "pad_vocab" in key for key in config)
    notes = checkpoint.warnings if is_unusual else checkpoint.problems
    embeddings = _embeddings(checkpoint)
    rows = [value for key, value in config.items() if "vocab_size" in key]
    added = (v for k, v in config.items() if k.endswith("_vocab_size") and type(v) is int)
    rows += [vocabulary + each for each in added]
    widths = [config[key] for key in _WIDTHS if config.get(key)]

    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) == 2 and shape[0] in rows and (shape[1] in widths or not widths)

    if embeddings and not any(fits(weights[name].shape) for name in embeddings):
        notes.append(
            f"{embeddings[0]!r} has the shape {list(weights[embeddings[0]].shape)}, and "
            f"config.json says {[vocabulary, *widths[:1]]}"
        )
    holders = [x for x in weights if weights[x].shape[:1] == (vocabulary,) and weights[x].shape[1:]]
    if not embeddings and not any(is_tied or name not in heads for name in holders):
        checkpoint.warnings.append(
            f"no embedding has the {vocabulary:,} rows of config.json, so it would start afresh"
        )
    is_generative = re.search("CausalLM|LMHead", str(config.get("architectures")))
    if is_generative and not is_tied and len(holders) < 2 and embeddings and not heads:
        checkpoint.warnings.append("the model's head is not tied, and is absent")
    if embeddings:
        notes += _missing_layers(config, checkpoint)


def _embeddings(checkpoint: Checkpoint) -> list[str]:
    return [name for name in checkpoint.weights if _EMBEDDING.fullmatch(name)]


def _missing_layers(config: dict[str, Any], checkpoint: Checkpoint) -> list[str]:
    """A model that runs its layers several times counts more of them than it has weights for."""
    stacks = {
        (name[: x.start()], int(x[1])) for name in checkpoint.weights for x in _LAYER.finditer(name)
    }
    layers = {number for _, number in stacks}
    count = next((config[key] for key in _LAYER_COUNTS if key in config), None)
    if not layers or not isinstance(count, int) or len(layers) >= count:
        return []
    others = [v for k, v in config.items() if _REUSE.search(k) and type(v) is int]
    repeats = [v for k, v in config.items() if _REPEATS.search(k) and type(v) is int and v > 0]
    explained = {*others, *(count // each for each in repeats)}
    if layers == set(range(len(layers))) and (len(layers) in explained or len(stacks) == count):
        return []
    return [f"config.json says {count} layers, and there are weights for {len(layers)}"]
