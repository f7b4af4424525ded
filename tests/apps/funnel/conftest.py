import itertools

import pytest

from tests.support.funnels import DOSSIER, ODD, PRICE, TOP, TRIAGE, Funnel, agents


@pytest.fixture
def funnel(tmp_path, server):
    numbers = itertools.count()

    def make(stages=(ODD, TRIAGE, TOP, DOSSIER), script=agents, **settings):
        server.script = script
        model = server.model(price=PRICE, max_tokens=50)
        return Funnel(tmp_path / f"funnel{next(numbers)}", settings.pop("model", model), list(stages), **settings)

    return make
