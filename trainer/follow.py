"""The part of a run that its other workers do, and what the leader tells them for it."""

from msgspec import Struct

from trainer.forget import drop_users
from trainer.model import Model, load_model
from trainer.team import Team
from trainer.train import train
from warmrank_core.examples.manifest import Manifest
from warmrank_core.examples.reader import open_tapes
from warmrank_core.examples.tapes import Tapes
from warmrank_core.settings import FeatureSettings, ModelSettings, Settings
from warmrank_core.storage.seams import Files


class _Brief(Struct):
    """It has only the settings that shape the model, none of which is secret."""

    manifest: Manifest
    parent_folder: str | None
    features: FeatureSettings
    model: ModelSettings


def brief(team: Team, tapes: Tapes, parent_folder: str | None, settings: Settings) -> None:
    if team.size > 1:
        team.leaders(_Brief(tapes.manifest, parent_folder, settings.features, settings.model), _Brief)


def follow(team: Team, files: Files) -> None:
    told = team.leaders(None, _Brief)
    try:
        model = load_model(files, told.parent_folder) if told.parent_folder else Model()
    finally:
        # If the parent is damaged, the leader must have time to find that out and discard it.
        team.meet()
    drop_users(model, told.manifest.forgotten_users)
    tapes = Tapes(open_tapes(files).reader, told.manifest)
    train(model, tapes, None, Settings(features=told.features, model=told.model), team=team)
