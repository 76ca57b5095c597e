import re

import msgspec
import pytest

from registry.status import Status
from serving.app import create_app
from serving.messages import RankRequest
from tests.serving.role_processes import server
from warmrank_core.settings import Settings


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with server(
        tmp_path_factory.mktemp("home"), serving__token="reads", serving__admin_token="changes"
    ) as client:
        yield client


@pytest.fixture
def document(client):
    return client.get("/openapi.json").json()


def operations(document):
    return {
        (method.upper(), path): it for path, its in document["paths"].items() for method, it in its.items()
    }


def test_every_route_is_described(document, tmp_path):
    app = create_app(Settings(home=str(tmp_path)))
    routes = {(method, it.path_format) for it in app.routes for method in it.methods - {"HEAD"}}
    assert {("POST", "/v1/rank"), ("GET", "/v1/versions/{version}"), ("GET", "/metrics")} < routes
    assert operations(document).keys() == routes
    assert all(it["summary"] for it in operations(document).values())


def test_every_reference_resolves(client, document):
    named = set(re.findall(r'"\$ref":"#/components/schemas/([^"]+)"', client.get("/openapi.json").text))
    assert "Ranking" in named
    assert named <= document["components"]["schemas"].keys()


@pytest.mark.parametrize("kind", [RankRequest, Status])
def test_schemas_have_the_fields_of_the_real_types(document, kind):
    described = document["components"]["schemas"][kind.__name__]["properties"]
    assert list(described) == [field.encode_name for field in msgspec.structs.fields(kind)]


def test_arguments_are_in_the_address_of_a_get_and_the_body_of_a_post(document):
    def parameters(*key):
        return [(it["name"], it["in"], it["required"]) for it in operations(document)[key]["parameters"]]

    assert parameters("GET", "/v1/versions") == [("last", "query", False)]
    assert parameters("GET", "/v1/show") == [("version", "query", True)]
    assert parameters("GET", "/v1/versions/{version}") == [("version", "path", True)]
    assert parameters("POST", "/v1/promote") == []
    assert document["components"]["schemas"]["promote_arguments"]["required"] == ["version"]


def test_each_route_asks_for_the_token_that_is_described(client, document):
    for (method, path), it in operations(document).items():
        tokens, url = [name for choice in it["security"] for name in choice], re.sub(r"{\w+}", "1", path)
        assert (client.request(method, url).status_code == 401) == bool(tokens), path
        with_token = client.request(method, url, headers={"Authorization": "Bearer reads"})
        assert (with_token.status_code == 403) == (tokens == ["admin_token"]), path
