import pytest

from warmrank_core.errors import WarmrankError
from warmrank_core.load_settings import as_environment, load_settings, with_overrides
from warmrank_core.settings import Settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(toml=None, **variables):
        if toml is not None:
            (tmp_path / "warmrank.toml").write_text(toml, encoding="utf-8")
        return load_settings(environ={f"WARMRANK_{name}": text for name, text in variables.items()})

    return load


def test_no_setting_is_required(load):
    assert load(TEST_KAFKA="ignored") == Settings()


def test_the_environment_overrides_the_file_unless_it_is_empty(load):
    toml = "\ufeffhome = 'a'\n[join]\nwindow_s = 60\nsettle_s = 1\n[serving]\ntoken = ''"
    settings = load(toml, JOIN__WINDOW_S="5", JOIN__SETTLE_S="", URL="http://b", SERVING__INT8="false")
    assert (settings.home, settings.url, settings.join.window_s, settings.join.settle_s) == (
        "a",
        "http://b",
        5,
        1,
    )
    assert (settings.serving.token, settings.serving.int8) == (None, False)


def test_another_file_can_be_named_and_must_then_exist(load, tmp_path):
    (tmp_path / "other.toml").write_text("home = 'other'")
    assert load("home = 'default'", CONFIG="other.toml").home == "other"
    with pytest.raises(WarmrankError, match=r"absent\.toml"):
        load(CONFIG="absent.toml")


@pytest.mark.parametrize("text", ["64,32", "[64,32]", " 64, 32,"])
def test_a_list_is_json_or_separated_by_commas(load, text):
    assert load(MODEL__HIDDEN=text).model.hidden == (64, 32)


@pytest.mark.parametrize("text", ["007", "1e5", "null", "true", "[a", "a,b"])
def test_text_stays_text(load, text):
    assert load(KAFKA__SASL_PASSWORD=text).kafka.sasl_password == text


def test_one_word_is_a_list_of_one(load):
    assert load(JOIN__POSITIVE_ACTIONS="install").join.positive_actions == ("install",)


@pytest.mark.parametrize(
    ("toml", "variables", "message"),
    [
        (
            "[join]\nwindow = 5",
            {},
            "warmrank.toml: join.window is not a setting; the nearest is join.window_s",
        ),
        ("interval_s = 5", {}, "interval_s is not a setting; the nearest is trainer.interval_s"),
        ("[[kafka.sources]]\ntopik = 'a'", {}, "the nearest is kafka.sources[0].topic"),
        ("[model]\nkind = 'both'", {}, "model.kind must be one of: deep, joint, wide"),
        ("[join]\nwindow_s = -1", {}, "warmrank.toml: join.window_s: Expected `float` > 0"),
        ("[join", {}, "warmrank.toml is not valid TOML"),
        ("join = 5", {}, "join: Expected `object`"),
        ("", {"JOIN_WINDOW_S": "5"}, "the nearest is WARMRANK_JOIN__WINDOW_S"),
        ("", {"JOIN__WINDOW_S": "nan"}, "WARMRANK_JOIN__WINDOW_S: join.window_s: Expected `float` > 0"),
        ("", {"MODEL__HIDDEN": "[64,"}, "WARMRANK_MODEL__HIDDEN is not valid JSON"),
        ("[trainer.variants.a.join]\nwindow_s = 1", {}, "variants.a: a variant may change only model and"),
        ("[trainer.variants.a.model]\nhidden = []", {}, "trainer.variants.a: model.hidden: Expected"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_place_and_rule(load, toml, variables, message):
    with pytest.raises(WarmrankError) as failure:
        load(toml, **variables)
    assert message in str(failure.value)


@pytest.mark.parametrize(
    ("toml", "variables"),
    [
        ("[kafka]\nsasl_password = 86753", {}),
        ("[kafka]\nsasl_pasword = '86753'", {}),
        ("[serving]\ntoken = x86753", {}),
        ("", {"SERVING__TOKN": "86753"}),
    ],
)
def test_an_error_never_shows_a_secret(load, toml, variables):
    with pytest.raises(WarmrankError) as failure:
        load(toml, **variables)
    assert "86753" not in str(failure.value)


def test_the_paper_preset_lies_under_what_the_user_set(load):
    model = load("[model]\nembedding_dim = 16", MODEL__PRESET="paper").model
    assert (model.hidden, model.embedding_dim, model.carry_layers) == ((1024, 512, 256), 16, False)


def test_overrides_merge_deeply_and_may_name_a_preset(load):
    settings = load("[model]\nseed = 3\nhidden = [8]\n[features.declare.age]\nkind = 'number'")
    overrides = {
        "model": {"preset": "paper", "embedding_dim": 4},
        "features": {"declare": {"age": {"scale": "minmax"}}},
    }
    changed = with_overrides(settings, overrides)
    assert (changed.model.seed, changed.model.hidden, changed.model.embedding_dim) == (3, (1024, 512, 256), 4)
    assert (changed.features.declare["age"].kind, changed.features.declare["age"].scale) == (
        "number",
        "minmax",
    )
    assert with_overrides(settings, {}) == settings


def test_a_child_process_gets_exactly_the_same_settings_whatever_it_inherits(load):
    toml = """
        [features]
        crosses = []
        declare.age = { boundaries = [1.5, 3] }
        [[kafka.sources]]
        topic = "clicks"
        rename = { "user.id" = "user_id" }
        [trainer.variants.small.model]
        hidden = [8]
    """
    settings = load(toml, JOIN__POSITIVE_ACTIONS='["a,b"]', SERVING__TOKEN="123", MODEL__PRESET="paper")
    load("[redis]\nurl = 'redis://from-the-file'")
    inherited = {"WARMRANK_URL": "http://inherited", "WARMRANK_MODEL__BATCH_SIZE": "7"}
    assert load_settings(environ=inherited | as_environment(settings)) == settings
