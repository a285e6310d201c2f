"""Settings, models and metrics, as a reader of a figure would call them. Targets have a `label`."""

import math
import re
from typing import Any

from .schema import as_text

# What the columns `note` and `method` may say of a result.
COPY, NOT_REFINED, UNSETTLED = "a copy of depth", "not refined", "did not settle"

_MODELS = {
    "bias": "bias attention",
    "bigbird": "BigBird",
    "custom": "own model",
    "cyclic": "one-sided ring window",
    "deepsets": "DeepSets",
    "dihedral": "ring window",
    "exp_sum": "exponential-sum kernel",
    "fixed": "fixed pattern",
    "garg": "transformer of the published size",
    "lasso": "Lasso",
    "linformer": "Linformer",
    "logistic": "logistic regression",
    "longformer": "Longformer",
    "many_narrow": "many narrow layers",
    "mlp": "context-free MLP",
    "nystrom": "Nyström",
    "one_wide": "one wide layer",
    "ordinary": "ordinary transformer",
    "performer": "Performer",
    "polynomial": "polynomial kernel",
    "query_pooling": "pooling at a learned query",
    "rbf": "RBF kernel",
    "relu": "ReLU linear attention",
    "set_transformer": "Set Transformer",
    "skyformer": "SkyFormer",
    "sparse_bias": "sparse bias attention",
    "star": "star pattern",
    "strided": "strided pattern",
    "least_squares": "least squares",
    "linear_attention": "linear attention",
    "max_pooling": "max pooling",
    "mean_pooling": "mean pooling",
    "nearest_neighbours": "nearest neighbours",
    "sum_pooling": "sum pooling",
    "ridge": "ridge regression",
    "tree": "greedy tree",
}
_METRICS = {
    "all_rows_accuracy": "accuracy from all training rows",
    "all_rows_cross_entropy": "cross-entropy from all training rows",
    "certified_error": "certified bound",
    "construction_gap": "gap to the sum of products",
    "construction_rel_rmse": "relative RMSE of the construction",
    "cross_entropy": "cross-entropy",
    "lp_error": "Lᵖ error per token",
    "mae": "mean absolute error",
    "max_error": "largest sampled error",
    "nmse": "MSE over the target's variance",
    "position_rmse": "relative RMSE at one position",
    "quadrature_rmse": "quadrature error",
    "rel_rmse": "relative RMSE",
    "rollout_w2": "W₂ after the roll-out",
    "sampling_rmse": "sampling error",
    "singular_value": "next singular value",
    "total_rmse": "total RMSE",
    "w2_output": "W₂ between the outputs",
    "witness_error": "error at the twins",
    "worst_error": "worst error found",
    "worst_float64_error": "worst error found in float64",
    "zero_error": "worst error of predicting 0",
}
_SETTINGS = {
    "budget.factor": "budget factor",
    "data.dim": "dimension",
    "eval.data": "data judged on",
    "eval.loops": "loops",
    "label": "target",
    "masked": "mask",
    "model.extra_mlps": "extra feed-forward layers",
    "model.key_dim": "key size",
    "model.mlp_dim": "MLP size",
    "model.value_dim": "value size",
    "model.rope_scale": "RoPE scale",
    "n": "context size",
    "groups.model_group": "the model's group",
    "refine.name": "refinement",
    "refine.steps": "refinement steps",
    "seconds": "training time in seconds",
    "train.steps": "training steps",
    "train.tokens": "training size",
}
_VALUES = {
    "append_time=false": "",
    "append_time=true": "t appended",
    "masked=false": "unmasked",
    "masked=true": "masked",
    "model.layer_norm=false": "no LayerNorm",
    "model.layer_norm=true": "with LayerNorm",
    "model.looped=true": "looped",
    "model.rope=true": "with RoPE",
    "optimizer.name=adam": "Adam",
    "optimizer.name=soap": "SOAP",
    "optimizer.schedule=constant": "constant rate",
    "optimizer.schedule=linear": "linearly decaying rate",
    "queries=atoms": "queries at the tokens",
    "queries=domain": "queries anywhere in Ω",
    "refine.name=gauss_newton": "refined",
    "refine.name=none": "first-order",
    "train.adversarial=false": "plain",
    "train.adversarial=true": "adversarial",
    "train.init=compiled": "compiled start",
    "train.init=construction": "constructed start",
    "train.init=random": "random start",
    "train.loss=rmse": "trained on the RMSE",
    "train.loss=w2": "trained on W₂",
}
# Columns whose values need no name before them.
_SELF_EXPLAINING = {"model", "target", "label", "of", "metric", "series", "method", "case"}
_SYMBOLS = {
    "data.dim": "d =",
    "data.min_tokens": "n ≥",
    "data.sigma": "σ =",
    "model.experts": "experts =",
    "model.extra_mlps": "extra feed-forward layers =",
    "model.heads": "H =",
    "model.key_dim": "k =",
    "n": "n =",
    "sigma": "σ =",
}


def metric(name: str) -> str:
    """A metric of the user's own keeps its name."""
    return _METRICS.get(name, name)


def setting(key: str) -> str:
    """What an axis over this setting, or this column of a table, is called."""
    if key in _SETTINGS:
        return _SETTINGS[key]
    name = key.removesuffix(".name").rpartition(".")[2]
    return name if ".args." in key else name.replace("_", " ").strip()


def value(key: str, chosen: Any) -> str:
    """One value of a setting, where an axis names the setting already."""
    text = as_text(chosen)
    if key in ("model", "model.name"):
        return _MODELS.get(text, text)
    if key == "metric":
        return metric(text)
    if key.endswith("group") and re.fullmatch(r"[SDC]_\d+", text):
        return text.translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉", "_"))
    return _VALUES.get(f"{key}={text}") or text


def word(key: str, chosen: Any) -> str:
    """One value of a setting, for a legend or a title. A blank gives an empty text."""
    if chosen is None or chosen == "" or (isinstance(chosen, float) and math.isnan(chosen)):
        return ""
    text = as_text(chosen)
    if key.removesuffix(".name") in _SELF_EXPLAINING:
        return value(key, text)
    if key.endswith("._revision_"):
        return f"{key.partition('.')[0]} as changed ({text})"
    if key == "data.name":
        return f"{text} data"
    if key == "eval.data":
        return f"judged on {text}"
    return _VALUES.get(f"{key}={text}", f"{_SYMBOLS.get(key, setting(key))} {value(key, text)}")
