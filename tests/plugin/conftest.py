from contextlib import closing

import pytest
from qiime2.sdk import PluginManager

from q2_seqembed.plugin import demo

from .browser import CHROMEDRIVER_PATH, CHROMIUM_PATH, Browser
from .pages import Report


@pytest.fixture(scope="session")
def plugin():
    return PluginManager().get_plugin(id="seqembed")


@pytest.fixture(scope="session")
def run_action(plugin):
    return lambda action_id, **arguments: plugin.actions[action_id](**arguments)


@pytest.fixture(scope="session")
def classification_results(run_action):
    inputs = {
        "table": demo.load_table(),
        "sequences": demo.load_sequences(),
        "metadata": demo.load_metadata(),
    }
    return run_action(
        "classify_samples", **inputs, label_column="diagnosis", subject_column="subject"
    )


@pytest.fixture(scope="session")
def browser():
    with closing(Browser()) as session:
        yield session


@pytest.fixture(autouse=True)
def check_reports_in_browser(browser):
    """After each test, check that every report that it exported renders without errors."""
    Report.exported_directories.clear()
    yield
    if CHROMIUM_PATH and CHROMEDRIVER_PATH:
        for directory in Report.exported_directories:
            assert browser.find_page_errors(directory) == [], directory.name
