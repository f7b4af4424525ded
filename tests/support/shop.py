"""A small environment, and studies on it."""

from tests.support.server import error

SHOP = '''
    import fleetable

    class Shop(fleetable.Environment):
        def start(self, item):
            self.cart = []

        @fleetable.tool
        def add(self, name: str) -> str:
            """Put a product in the cart."""
            self.cart.append(name)
            return f"{len(self.cart)} in the cart."

        @fleetable.tool
        def pay(self) -> str:
            """Pay, and leave."""
            self.end_episode()
            return "Paid."

        def state(self):
            return {"cart": self.cart}

    def bought(trial):
        return fleetable.Score(len(trial.state["cart"]), " ".join(trial.state["cart"]))
'''


def shop_study(study, script, more="", **settings):
    """A study of one item. `more` is further code, indented as `SHOP` is, in which the class `Mine` may be defined."""
    defaults = {
        "items": [{"id": "a", "question": "Buy fruit.", "answer": 1}],
        "environment": "shop.py:Mine" if "class Mine" in more else "shop.py:Shop",
        "scorers": [{"kind": "shop.py:bought", "name": "bought"}],
    }
    return study(script, **defaults | settings).write("shop.py", SHOP + more)


def cart(bench):
    """What the only trial's scorer found in the recorded state."""
    trial = bench.only()
    assert trial["scores"]["bought"] is not None, (trial["error"], trial["reasons"])
    return trial["reasons"].get("bought", "").split()


def refusing_once(script, when):
    """A script that stops the run, as a wrong key does, at the first request for which `when` holds."""
    refused = []

    def reply(seen):
        if not refused and when(seen):
            refused.append(seen)
            return error(401)
        return script(seen)

    return reply
