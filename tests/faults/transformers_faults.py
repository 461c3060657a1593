"""Faults in the sharding and loading of a transformers model."""

import copy

TARGET = "transformers.modeling_tf_utils"


def wrong_index(module):
    """Loading reads every shard that the index mentions, so only the index shows this."""
    split = module.tf_shard_checkpoint

    def split_wrongly(*arguments, **more):
        shards, index = split(*arguments, **more)
        if index:
            files = index["weight_map"]
            index["weight_map"] = dict(zip(files, reversed(files.values())))  # noqa: B905
        return shards, index

    module.tf_shard_checkpoint = split_wrongly


def lost_weight(module):
    split = module.tf_shard_checkpoint
    module.tf_shard_checkpoint = lambda weights, *rest, **more: split(weights[:-1], *rest, **more)


def untied(module):
    load = module.TFPreTrainedModel.from_pretrained.__func__

    def load_untied(*arguments, **more):
        model = load(*arguments, **more)
        model.mlm.predictions.input_embeddings = copy.copy(model.get_input_embeddings())
        return model

    module.TFPreTrainedModel.from_pretrained = classmethod(load_untied)


def plant(module, fault):
    fault(module)
