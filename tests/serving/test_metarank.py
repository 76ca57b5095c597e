from serving import metarank
from serving.messages import RankedItem, Ranking, Receipt, Refusal


def test_a_ranking_event_becomes_a_rank_call():
    event = b"""{"event": "ranking", "id": "r1", "timestamp": "1599391467000", "user": "u1", "session": "s1",
        "fields": [{"name": "query", "value": "cat"}],
        "items": [{"id": "a", "relevancy": 2.0, "fields": [{"name": "boost", "value": 1.5}]}, {"id": "b"}]}"""
    request = metarank.rank_request(metarank.RANKING.decode(event))
    assert (request.request_id, request.user_id, request.features) == ("r1", "u1", {"query": "cat"})
    assert [(item.item_id, item.features) for item in request.items] == [("a", {"boost": 1.5}), ("b", None)]


def test_a_ranking_is_answered_in_metaranks_words():
    answer = metarank.rank_answer(Ranking("r1", 3, [RankedItem("b", 0.5)]), took_s=0.004)
    assert answer == {"took": 4, "items": [{"item": "b", "score": 0.5}]}


def test_refused_feedback_shows_in_the_http_status():
    assert metarank.feedback_answer(Receipt(2, []), 0)[1] == 200
    answer, status = metarank.feedback_answer(Receipt(1, [Refusal(1, "why")]), 0)
    assert (status, answer["status"], answer["accepted"]) == (400, "error", 1)
