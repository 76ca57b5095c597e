"""The strongest wide terms, named while the examples that hold them are at hand."""

from collections import defaultdict

import numpy as np

from registry.records import Rule
from trainer.lesson import Lesson
from trainer.model import Model
from trainer.vocabulary import Rows, locate
from warmrank_core.arrays import Array, among, factorise_with_firsts, position_in
from warmrank_core.features.bags import field_keys
from warmrank_core.features.inputs import Inputs
from warmrank_core.features.situation import USER_ID
from warmrank_core.features.spec import cross_name
from warmrank_core.model.terms import TermNamer

_NAMED, _LISTED = 30, 10
_KEYS_SEARCHED = 5_000_000


def name_strongest_terms(model: Model, lesson: Lesson, inputs: Inputs, wide_rows: Rows) -> None:
    strongest = np.concatenate(_strongest(model))
    keys, known = model.wide.keys[strongest].tolist(), model.memory.term_names
    names = {key: known[key] for key in keys if key in known}
    unnamed = strongest[[key not in names for key in keys]]
    examples, is_unnamed = [], np.append(among(wide_rows.in_use, unnamed), False)
    for encoded, codes, picks in zip(
        inputs[:4], wide_rows.codes, (*inputs.picks, inputs.picks[2]), strict=True
    ):
        # A strong term is a frequent one, so the latest keys are enough to find it in.
        first = max(0, len(codes) - _KEYS_SEARCHED)
        found = first + np.flatnonzero(is_unnamed[codes[first:]])
        examples += position_in(
            locate(encoded, found[factorise_with_firsts(codes[found])[2]])[0], picks
        ).tolist()
    rows, namer = np.unique(np.array(examples, np.int64)), TermNamer(model.spec)
    for row, document in zip(rows.tolist(), lesson.documents(rows), strict=True):
        terms = namer.name(inputs, row, document)
        names |= {key: terms[key] for key in keys if key in terms}
    model.memory.term_names = names


def strongest_rules(model: Model) -> list[Rule]:
    """The strongest crosses, then the strongest single values."""
    keys, weights, names = model.wide.keys, model.wide.columns["values"], model.memory.term_names
    rules = []
    for rows in _strongest(model):
        # A number's coarse and fine buckets can be the same range, and then act as one.
        summed: defaultdict[str, float] = defaultdict(float)
        for key, weight in zip(keys[rows].tolist(), weights[rows].tolist(), strict=True):
            summed[names.get(key, "")] += weight
        named = [Rule(term, round(weight, 4)) for term, weight in summed.items() if term]
        rules += sorted(named, key=lambda rule: -abs(rule.weight))[:_LISTED]
    return rules


def _strongest(model: Model) -> list[Array]:
    """Records are kept for ever, so no term that names a user is among these."""
    weights, owners = abs(model.wide.columns["values"]), model.wide.columns["owner"]
    crosses = [cross_name(cross) for cross in model.spec.crosses if USER_ID not in cross]
    singles = [feature.name for feature in model.spec.features if feature.name != USER_ID]
    found = []
    for names in (crosses, singles):
        rows = np.flatnonzero((weights > 0) & among(owners, field_keys(names)))
        top = rows[np.argpartition(-weights[rows], _NAMED)[:_NAMED]] if len(rows) > _NAMED else rows
        found.append(top[np.argsort(-weights[top])])
    return found
