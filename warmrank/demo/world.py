"""The shop's apps and users: the fields that they show, and the traits that they hide."""

from typing import Any

import numpy as np

Json = dict[str, Any]

# Each category's nouns, which make its apps' titles and tags.
CATEGORIES = {
    "games": ("chess", "puzzle", "racer", "quest"),
    "music": ("radio", "beats", "tuner", "piano"),
    "photo": ("camera", "filter", "collage", "album"),
    "fitness": ("run", "yoga", "steps", "gym"),
    "finance": ("budget", "wallet", "invoice", "tax"),
    "travel": ("maps", "flights", "hotels", "trains"),
    "food": ("recipes", "baking", "delivery", "coffee"),
    "news": ("headlines", "weather", "scores", "digest"),
    "learning": ("words", "maths", "flashcards", "history"),
    "tools": ("notes", "scanner", "timer", "backup"),
}
ADJECTIVES = ("tiny", "daily", "super", "pocket", "smart", "happy", "rapid", "quiet", "bright", "simple")
PERKS = ("offline", "social", "ads", "family")
PRICES = (0.0, 0.0, 0.0, 0.0, 0.99, 1.99, 4.99)
SEGMENTS = ("student", "parent", "commuter", "gamer", "creator", "retired")
COUNTRIES = ("US", "IN", "BR", "DE", "PT", "JP")
DEVICES = ("phone", "tablet")


class Apps:
    """App 0 is the most often offered. Those from `established` on are yet to be launched."""

    def __init__(self, rng: np.random.Generator, established: int, upcoming: int) -> None:
        count = established + upcoming
        self.ids = [f"app{app}" for app in range(count)]
        self.numbers = {item_id: app for app, item_id in enumerate(self.ids)}
        self.category = rng.integers(len(CATEGORIES), size=count)
        self.price = rng.choice(PRICES, count)
        self.quality = rng.normal(size=count)
        rank = np.concatenate([np.arange(established), rng.integers(established // 2 + 1, size=upcoming)])
        self.popularity = 1 / (rank + 20)
        self._rating = (3.8 + 0.4 * self.quality + rng.normal(0, 0.25, count)).clip(1, 5).round(1)
        self._words = rng.integers([len(ADJECTIVES), 4, len(PERKS)], size=(count, 3))

    def event(self, app: int) -> Json:
        category = list(CATEGORIES)[self.category[app]]
        adjective, noun, perk = self._words[app]
        features = {
            "title": f"{ADJECTIVES[adjective]} {CATEGORIES[category][noun]}".title(),
            "category": category,
            "tags": [CATEGORIES[category][noun], PERKS[perk]],
            "price": float(self.price[app]),
            "rating": float(self._rating[app]),
        }
        return {"event": "item", "item_id": self.ids[app], "features": features}


class Users:
    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.ids = [f"u{user}" for user in range(count)]
        self.numbers = {user_id: user for user, user_id in enumerate(self.ids)}
        self.segment = rng.integers(len(SEGMENTS), size=count)
        self.age = rng.integers(16, 71, count)
        self.device = (rng.random(count) < 0.25).astype(np.intp)
        self.keenness = rng.normal(size=count)
        self.activity = rng.lognormal(0, 0.6, count)
        self._country = rng.integers(len(COUNTRIES), size=count)

    def event(self, user: int) -> Json:
        features = {
            "segment": SEGMENTS[self.segment[user]],
            "age": int(self.age[user]),
            "country": COUNTRIES[self._country[user]],
        }
        return {"event": "user", "user_id": self.ids[user], "features": features}
