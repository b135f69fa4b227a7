"""A pytest plug-in for scripts/gpu, which keeps the tests that compute on the device.

The others need tools that a machine with a GPU may lack, and show nothing new there.
"""

import pytest

FIXTURES = {"backend", "gpu", "cuda"}


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    config.hook.pytest_deselected(items=[x for x in items if FIXTURES.isdisjoint(x.fixturenames)])
    items[:] = [item for item in items if not FIXTURES.isdisjoint(item.fixturenames)]
