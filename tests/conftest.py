"""Fixtures and the Matplotlib, Hypothesis and pytest configuration shared by all tests."""

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

from tests.helpers import simulate_data

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def data():
    return simulate_data(0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Report a skipped test with the `live` marker as failed, because it verified nothing."""
    report = yield
    if report.skipped and item.get_closest_marker("live"):
        report.outcome = "failed"
    return report
