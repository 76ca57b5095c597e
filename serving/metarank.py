"""Metarank's `/rank/<model>` and `/feedback`, so that its clients can switch without a change."""

from typing import Any

import msgspec

from serving.messages import Ranking, RankRequest, Receipt
from warmrank_core.events.contract import Items, MetarankFields, OptionalId, as_features


class _RankingEvent(msgspec.Struct):
    items: Items
    id: OptionalId = None
    user: OptionalId = None
    fields: MetarankFields | None = None


RANKING = msgspec.json.Decoder(_RankingEvent)


def rank_request(event: _RankingEvent) -> RankRequest:
    features = as_features(event.fields or [])
    return RankRequest(user_id=event.user, features=features or None, items=event.items, request_id=event.id)


def rank_answer(ranking: Ranking, took_s: float) -> dict[str, Any]:
    items = [{"item": item.item_id, "score": item.score} for item in ranking.items]
    return {"took": round(took_s * 1000), "items": items}


def feedback_answer(receipt: Receipt, took_s: float) -> tuple[dict[str, Any], int]:
    """Its clients look only at the status, so a refusal must show there. Its neighbours are kept."""
    answer = {
        "accepted": receipt.accepted,
        "status": "error" if receipt.refused else "ok",
        "refused": receipt.refused,
    }
    return answer | {"tookMillis": round(took_s * 1000)}, 400 if receipt.refused else 200
