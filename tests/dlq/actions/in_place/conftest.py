"""The shop that each of these tests collects with."""

import pytest

from tests.dlq.actions.in_place.shop import Shop


@pytest.fixture
def shop_for(db):
    shops = []
    yield lambda rig, **settings: shops.append(Shop(rig, **settings)) or shops[-1]
    for shop in shops:
        shop.receiver.close()
