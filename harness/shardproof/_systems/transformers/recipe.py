"""Short scripts for `save_pretrained` and `from_pretrained`."""

from shardproof._core.recipe import Compared, NoRecipe, Recipe
from shardproof._systems.tf_common.recipe import KERAS_2

_BART_SIZES = "encoder_layers=1, decoder_layers=1, encoder_attention_heads=1, "
_BART_SIZES += "decoder_attention_heads=1, encoder_ffn_dim=4, decoder_ffn_dim=4"
_FAMILIES = {
    "gpt2": ("TFGPT2LMHeadModel", "GPT2Config", "n_layer=2, n_head=1, n_positions=8"),
    "bart": ("TFBartForConditionalGeneration", "BartConfig", _BART_SIZES),
}
_NAMING = {"same": "", "renamed": "name='renamed', load_weight_prefix='parent'"}
_SHARD_BYTES = {
    "below-a-weight": "1",
    "third": "4 * model.count_params() // 3",
    "above-model": "8 * model.count_params()",
}


class PretrainedRecipe(Recipe):
    written_options = ("save_path", "architecture", "shard_size", "loaded_as")

    def imports(self) -> str:
        model, config, _ = self._family()
        return f"{KERAS_2}\nfrom transformers import {config}, {model}"

    def build(self) -> str:
        if self.brief.compares_training:
            raise NoRecipe
        model, config, sizes = self._family()
        shape = {"vocab_size": self.tables[0]["rows"], "hidden_size": self.tables[0]["dim"]}
        tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
        made = f"{model}({self.call(config, sizes, **shape, **tokens)})"
        return f"model = {made}\nmodel.build_in_name_scope()"

    def build_slots(self) -> str:
        return ""

    def train(self, batch: dict[str, str]) -> str:
        return "for weight in model.weights:  # In place of a step.\n    weight.assign(weight + 1)"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        limit = ""
        if not save_path.startswith("whole"):
            limit = f"max_shard_size={self.choose(_SHARD_BYTES, self.options['shard_size'])}"
        is_safe = save_path.endswith("safetensors")
        return self.call("model.save_pretrained", repr(prefix), limit, safe_serialization=is_safe)

    def restore(self, checkpoint: str, save_path: str) -> str:
        naming = self.choose(_NAMING, self.options["loaded_as"])
        return f"model = {self.call(f'{self._family()[0]}.from_pretrained', checkpoint, naming)}"

    def export(self, compared: Compared) -> str:
        if compared.role == "weight":
            return f"enumerate(x.numpy() for x in model.weights if {compared.name!r} in x.name)"
        if compared.role != "table":
            raise NoRecipe
        return "enumerate(model.get_input_embeddings().weights[0].numpy())"

    def _family(self) -> tuple[str, str, str]:
        return self.choose(_FAMILIES, self.options["architecture"])
