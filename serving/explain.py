"""The strongest wide terms of an item's score, by name."""

from collections.abc import Callable
from functools import cache, partial

from serving.messages import Term
from warmrank_core.features.bags import Document
from warmrank_core.features.situation import Situation
from warmrank_core.features.spec import Feature
from warmrank_core.model.scorer import Scorer
from warmrank_core.model.terms import ExampleKeys, TermNamer, TextFinder, texts_in

# Naming terms is slow beside scoring, so only the first items get them.
ITEMS_WITH_TERMS = 20
_TERMS = 5
_TEXTS_REMEMBERED = 10_000


class Explainer:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._namer = scorer, TermNamer(scorer.header.spec)
        # The catalogue's texts have to be read from a tape, and the same few are strong time and again.
        self._item_texts: dict[int, str] = {}

    def strongest_terms(
        self, situation: Situation, documents: list[Document], item_fields: Callable[[int], Document]
    ) -> list[list[Term]]:
        """For each row. `item_fields` reads what its document lacks: the item's fields in the catalogue."""
        inputs = self._scorer.inputs.make(situation)
        return [
            self._strongest(ExampleKeys(inputs, row), self._text_finder(document, partial(item_fields, row)))
            for row, document in enumerate(documents)
        ]

    def _strongest(self, example: ExampleKeys, find_text: TextFinder) -> list[Term]:
        weights = self._scorer.wide_weights(example.keys)
        (places,) = weights.nonzero()
        found = zip(places.tolist(), weights[places].tolist(), strict=True)
        terms: dict[str | int, tuple[int, float]] = {}
        for key, (place, weight) in dict(zip(example.keys[places].tolist(), found, strict=True)).items():
            term: str | int = self._namer.fixed.get(key) or key
            terms[term] = place, (weight + terms[term][1] if term in terms else weight)
        strongest = sorted(terms.values(), key=lambda term: -abs(term[1]))[:_TERMS]
        return [Term(self._namer.term(example, place, find_text), weight) for place, weight in strongest]

    def _text_finder(self, document: Document, item_fields: Callable[[], Document]) -> TextFinder:
        in_document, in_catalogue = texts_in(document), cache(lambda: texts_in({"item": item_fields()}))

        def find_text(feature: Feature, key: int) -> str | None:
            if not feature.name.startswith("item."):
                return in_document(feature, key)
            text = self._item_texts.get(key) or in_catalogue()(feature, key)
            # The key of a hash bucket stands for many texts.
            if text and not feature.hash_buckets and len(self._item_texts) < _TEXTS_REMEMBERED:
                self._item_texts[key] = text
            return text

        return find_text
