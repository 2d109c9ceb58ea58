"""Deciding which learners a fit compares, and which of them it may save."""

from dataclasses import dataclass

from embedbank.errors import InputError
from embedbank.models.features.groups import EMBEDDINGS, LEARNED, TARGET_ENCODING
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.registry import LEARNERS
from embedbank.models.options import Options


@dataclass(frozen=True)
class Candidates:
    """The models of one fit.

    Attributes:
        fitted: The learners to fit. The baseline and target encoding are always among them, for comparison.
        eligible: Those that may be saved, or go into the stack.
        stacked: Whether the saved model is a stack.
        aliases: For a listed model that would only repeat another, such as xgboost without embeddings, that other one.
    """

    fitted: list[str]
    eligible: list[str]
    stacked: bool
    aliases: dict[str, str]


def list_candidates(options: Options, design: DesignMatrix, overlapping_id: str | None) -> Candidates:
    """The models that the user listed or, for a stack of fewer than two, every learner that suits the data."""
    wanted = [name for name in options.models if name != "stack"]
    stacked = "stack" in options.models or not options.models
    if "network" in wanted and not design.ids:
        raise InputError("The network needs an ID column whose values recur. Name one in ids, or leave the model out.")
    if stacked and len(wanted) < 2:
        ids = {name for name in design.ids if name != overlapping_id}
        for name, learner in LEARNERS.items():
            turned_off = (options.fast and not learner.fast) or (name == "network" and options.embedding_mode == "off")
            if not turned_off and learner.applies(design, ids):
                wanted.append(name)
    groups = {column.group for column in design.columns}
    aliases = {} if TARGET_ENCODING in groups else {"target_encoding": "baseline"}
    if not groups & {LEARNED, EMBEDDINGS}:
        aliases["xgboost"] = aliases.get("target_encoding", "target_encoding")
    fitted = [name for name in LEARNERS if name in ("baseline", "target_encoding", *wanted) and name not in aliases]
    eligible = list(dict.fromkeys(aliases.get(name, name) for name in wanted))
    listed = {name: same for name, same in aliases.items() if name in options.models}
    return Candidates(fitted, eligible, stacked and len(eligible) > 1, listed)
