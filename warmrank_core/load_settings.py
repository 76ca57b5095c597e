"""Reads the settings: defaults, under a preset, under warmrank.toml, under the environment."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from warmrank_core.errors import WarmrankError
from warmrank_core.settings import Settings

Tree = dict[str, Any]

DEFAULT_FILE = Path("warmrank.toml")
_PREFIX = "WARMRANK_"
_FILE_VARIABLE = "WARMRANK_CONFIG"
_TEST_PREFIX = "WARMRANK_TEST_"
_PRESETS: dict[str, Tree] = {
    "paper": {"model": {"hidden": (1024, 512, 256), "embedding_dim": 32, "carry_layers": False}}
}
_VARIANT_SECTIONS = ("model", "features")
_SHAPE = inspect.type_info(Settings)


def load_settings(path: Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    if path is None and environ.get(_FILE_VARIABLE):
        path = Path(environ[_FILE_VARIABLE])
    if path is None and DEFAULT_FILE.is_file():
        path = DEFAULT_FILE
    tree = {} if path is None else _read_file(path)
    for variable, text in environ.items():
        if text and variable.startswith(_PREFIX) and not variable.startswith((_FILE_VARIABLE, _TEST_PREFIX)):
            tree = _merged(tree, _read_variable(variable, text))
    settings = msgspec.convert(_over_preset(tree), Settings, strict=False)
    _check_variants(settings)
    return settings


def with_overrides(settings: Settings, overrides: Mapping[str, Any], source: str = "settings") -> Settings:
    """A preset that the overrides name replaces what `settings` has. Errors begin with `source`."""
    tree = _merged(msgspec.to_builtins(settings), _over_preset(_checked(overrides, source)))
    return msgspec.convert(tree, Settings)


def as_environment(settings: Settings) -> dict[str, str]:
    """Laid over any environment, these variables give exactly `settings`. They include its secrets."""
    variables = {_FILE_VARIABLE: os.devnull}
    for variable, (keys, _) in _VARIABLES.items():
        value: Any = settings
        for key in keys:
            value = getattr(value, key)
        if value is None or isinstance(value, str):
            variables[variable] = value or ""
        else:
            variables[variable] = json.dumps(msgspec.to_builtins(value))
    return variables


def _read_file(path: Path) -> Tree:
    try:
        return _checked(tomllib.loads(path.read_text("utf-8-sig")), str(path))
    except OSError as error:
        raise WarmrankError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise WarmrankError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise WarmrankError(f"{path} is not valid TOML: {error}") from None


def _read_variable(variable: str, text: str) -> Tree:
    if variable not in _VARIABLES:
        names = [known.removeprefix(_PREFIX) for known in _VARIABLES]
        nearest = _nearest(variable.removeprefix(_PREFIX), names, "__")
        raise WarmrankError(f"{variable} is not a setting; the nearest is {_PREFIX}{nearest}")
    keys, shape = _VARIABLES[variable]
    value: Any = text
    if isinstance(shape, inspect.VarTupleType) and not text.lstrip().startswith("["):
        value = [part.strip() for part in text.split(",") if part.strip()]
    elif isinstance(shape, inspect.VarTupleType | inspect.DictType):
        try:
            value = json.loads(text)
        except ValueError as error:
            raise WarmrankError(f"{variable} is not valid JSON: {error}") from None
    tree: Tree = {keys[-1]: value}
    return _checked(tree if len(keys) == 1 else {keys[0]: tree}, variable, strict=False)


def _checked(tree: Mapping[str, Any], source: str, *, strict: bool = True) -> Tree:
    """The tree without its empty texts, once it is known to be valid. Errors show no value but a choice."""
    try:
        known: Tree = _known(tree, _SHAPE, "")
        msgspec.convert(known, Settings, strict=strict)
    except (ValueError, msgspec.ValidationError) as error:
        message = re.sub(r"(?s)(.*) - at `\$\.(.*)`", r"\2: \1", str(error))
        raise WarmrankError(f"{source}: {message}") from None
    return known


def _known(value: Any, shape: inspect.Type, path: str) -> Any:
    """Refuses unknown keys and choices, naming the right ones, which msgspec's own errors do not."""
    match shape:
        case inspect.StructType() if isinstance(value, Mapping):
            fields = {field.name: field.type for field in shape.fields}
            prefix = f"{path}." if path else ""
            for key in value:
                if key not in fields:
                    names = [*(prefix + field for field in fields), *_DOTTED_NAMES]
                    nearest = _nearest(prefix + key, names, ".")
                    raise ValueError(f"{prefix}{key} is not a setting; the nearest is {nearest}")
            return {key: _known(part, fields[key], prefix + key) for key, part in value.items() if part != ""}
        case inspect.DictType() if isinstance(value, Mapping):
            return {key: _known(part, shape.value_type, f"{path}.{key}") for key, part in value.items()}
        case inspect.VarTupleType() if isinstance(value, list | tuple):
            return [_known(part, shape.item_type, f"{path}[{index}]") for index, part in enumerate(value)]
        case inspect.UnionType() if value is not None:
            return _known(value, shape.types[0], path)
        case inspect.LiteralType() if value not in shape.values:
            raise ValueError(f"{path} must be one of: {', '.join(map(str, shape.values))}")
    return value


def _nearest(name: str, names: Iterable[str], separator: str) -> str:
    """A key in the wrong section is as likely as a misspelt one."""
    names = list(names)
    key = name.lower().rpartition(separator)[2]
    same_key = [known for known in names if known.lower().rpartition(separator)[2] == key]
    return difflib.get_close_matches(name, same_key or names, n=1, cutoff=0)[0]


def _check_variants(settings: Settings) -> None:
    for name, overrides in settings.trainer.variants.items():
        source = f"trainer.variants.{name}"
        for section in overrides:
            if section not in _VARIANT_SECTIONS:
                raise WarmrankError(f"{source}: a variant may change only model and features, not {section}")
        with_overrides(settings, overrides, source)


def _over_preset(tree: Tree) -> Tree:
    return _merged(_PRESETS.get(tree.get("model", {}).get("preset"), {}), tree)


def _merged(under: Tree, over: Tree) -> Tree:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = _merged(under[key], value) if both_tables else value
    return merged


def _leaves(shape: inspect.Type, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], inspect.Type]]:
    if isinstance(shape, inspect.StructType):
        for field in shape.fields:
            yield from _leaves(field.type, (*keys, field.name))
    else:
        yield keys, shape


_VARIABLES = {_PREFIX + "__".join(keys).upper(): (keys, shape) for keys, shape in _leaves(_SHAPE, ())}
_DOTTED_NAMES = [".".join(keys) for keys, _ in _VARIABLES.values()]
