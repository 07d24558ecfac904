"""Gives each test here a tab, once in Chromium and once in Firefox."""

from pathlib import Path

import pytest

from tools.browsers import BROWSERS, MissingBrowserError, Tab, start_browser

_CLEAR_STORAGE = "try { localStorage.clear(); sessionStorage.clear(); } catch {}"


def pytest_itemcollected(item):
    if Path(__file__).parent in item.path.parents:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def browsers(tmp_path_factory):
    """Gives a function from a browser's name to its driver and its folder of downloads."""
    started = {}

    def browser(name):
        if name not in started:
            downloads = tmp_path_factory.mktemp(f"downloads-{name}")
            try:
                started[name] = start_browser(name, downloads), downloads
            except MissingBrowserError as error:
                pytest.skip(str(error))
            Tab(*started[name]).resize(1280, 720)
        return started[name]

    yield browser
    for driver, _ in started.values():
        driver.quit()


@pytest.fixture(params=BROWSERS)
def browser_name(request):
    """A test that needs only one browser says so by parametrizing this."""
    return request.param


@pytest.fixture
def tab(browsers, browser_name):
    """Gives a tab whose pages may raise no error, and ask for nothing that their policy forbids."""
    driver, downloads = browsers(browser_name)
    tab, first = Tab(driver, downloads), driver.current_window_handle
    yield tab
    for handle in set(driver.window_handles) - {first}:
        driver.switch_to.window(handle)
        tab.faults += driver.execute_script("return window.faults ?? []")
        driver.close()
    driver.switch_to.window(first)
    driver.execute_script(_CLEAR_STORAGE)
    tab.visit("about:blank")
    assert tab.faults == []
