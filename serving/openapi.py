"""The OpenAPI document, made from the types that the routes really read and write."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.routing import compile_path

from serving.endpoint import Endpoint

Schema = dict[str, Any]
_TOKENS = {"open": [], "client": ["token", "admin_token"], "admin": ["admin_token"]}


class Failure(msgspec.Struct):
    """The answer to a call that is refused or fails."""

    error: str


def openapi(endpoints: Sequence[Endpoint]) -> Schema:
    used = [kind for it in endpoints for kind in (it.body, it.query, it.answer)]
    kinds = [Failure, *(kind for kind in used if kind is not None and not isinstance(kind, str))]
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(kinds, schemas, strict=True))
    paths: dict[str, Schema] = {}
    for endpoint in endpoints:
        query = components[endpoint.query.__name__] if endpoint.query else {}
        path = compile_path(endpoint.path)[1]
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, query, schema_of)
    bearers = {
        name: {"type": "http", "scheme": "bearer", "description": f"serving.{name}, if the server has tokens"}
        for name in _TOKENS["client"]
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Warmrank", "version": version("warmrank")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": bearers},
    }


def _operation(endpoint: Endpoint, query: Schema, schema_of: dict[Any, Schema]) -> Schema:
    def content(kind: Any) -> Schema:
        return {kind: {}} if isinstance(kind, str) else {"application/json": {"schema": schema_of[kind]}}

    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "integer" if is_int else "string"}}
        for name, is_int in re.findall(r"{(\w+)(:int)?}", endpoint.path)
    ]
    in_query = [
        {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
        for name, schema in query.get("properties", {}).items()
    ]
    return {
        "summary": " ".join(endpoint.summary.split()),
        "security": [{name: []} for name in _TOKENS[endpoint.level]],
        "parameters": in_path + in_query,
        **({"requestBody": {"content": content(endpoint.body)}} if endpoint.body else {}),
        "responses": {
            "200": {"description": "The answer", "content": content(endpoint.answer)},
            "default": {"description": "The cause of a refusal or a failure", "content": content(Failure)},
        },
    }
