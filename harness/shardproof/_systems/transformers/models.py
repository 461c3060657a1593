"""Small models of several architectures, each with a head to save and others to load it under."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import transformers

PARENT = "parent"  # The name of a larger model that a renamed one is to be a part of.
_PRETRAINED = {"distilgpt2": "distilbert/distilgpt2"}
_RESIZED_BY = {"no": 0, "grown": 3, "shrunk": -3}


class Family(NamedTuple):
    config: Any
    same: Any
    base: Any
    other_head: Any
    small: dict[str, int]


def _family(config: str, classes: str, **small: int) -> Family:
    saved, base, other = (getattr(transformers, name) for name in classes.split())
    return Family(getattr(transformers, config), saved, base, other, small)


_GPT2 = _family(
    "GPT2Config",
    "TFGPT2LMHeadModel TFGPT2Model TFGPT2ForSequenceClassification",
    n_layer=2,
    n_head=1,
    n_positions=8,
)
FAMILIES = {
    "gpt2": _GPT2,
    "distilgpt2": _GPT2,
    "bert": _family(
        "BertConfig",
        "TFBertForMaskedLM TFBertModel TFBertForTokenClassification",
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=4,
        max_position_embeddings=8,
    ),
    "t5": _family(
        "T5Config",
        "TFT5ForConditionalGeneration TFT5Model TFT5EncoderModel",
        num_layers=1,
        num_heads=1,
        d_kv=2,
        d_ff=4,
    ),
    "bart": _family(
        "BartConfig",
        "TFBartForConditionalGeneration TFBartModel TFBartForSequenceClassification",
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=1,
        decoder_attention_heads=1,
        encoder_ffn_dim=4,
        decoder_ffn_dim=4,
        max_position_embeddings=8,
    ),
}


def make_model(table: dict[str, Any], options: dict[str, Any]) -> Any:
    """No two of its weights are alike, and none is as a new model has it."""
    family = FAMILIES[options["architecture"]]
    if name := _PRETRAINED.get(options["architecture"]):
        return family.same.from_pretrained(name)
    config = family.config(
        vocab_size=max(1, table["rows"] - _RESIZED_BY[options["resized"]]),
        tie_word_embeddings=options.get("embeddings") != "untied",
        pad_token_id=0,
        bos_token_id=0,
        eos_token_id=0,
        **family.small,
    )
    config.hidden_size = table["dim"]
    model = built(family.same, config)
    model.resize_token_embeddings(table["rows"])
    source = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(source.uniform(0.1, 0.9, weight.shape))
    return model


def built(model_class: Any, config: Any) -> Any:
    model = model_class(config)
    model.build_in_name_scope()
    return model


def word_embedding(model: Any) -> tf.Variable:
    layer = model.get_input_embeddings()
    return layer.embeddings if isinstance(layer, tf.keras.layers.Embedding) else layer.weight


def weights_by_name(model: Any) -> list[tuple[str, tf.Variable]]:
    """Leaves out the model's own name, which differs from head to head and from load to load."""
    own = re.compile(f"^({PARENT}/|{model.name}/)+")
    return [(own.sub("", each.name), each) for each in model.weights]


def hidden_states(model: Any, keys: list[int]) -> tf.Tensor:
    """Returns what the part that all heads share makes of the keys, each as a one-word text."""
    ids = tf.constant(keys, tf.int32)[:, None]
    core = getattr(model, model.base_model_prefix, model)
    return (core.encoder if model.config.model_type in ("t5", "bart") else core)(ids)[0]
