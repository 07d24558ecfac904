"""Drives Chromium and Firefox by WebDriver, for the page's tests and its benchmark.

Both start without updates and telemetry, and resolve no name but that of this machine.
"""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webdriver import WebDriver
from selenium.webdriver.remote.webelement import WebElement

BROWSERS = ("chromium", "firefox")
PATIENCE_SECONDS = 20

_CHROMIUM_FLAGS = (
    "--headless=new",
    "--no-sandbox",  # which a container's root user needs
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-smooth-scrolling",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)
_FIREFOX_PREFERENCES: dict[str, str | int | bool] = {
    "app.update.enabled": False,
    "browser.download.alwaysOpenPanel": False,
    "browser.download.folderList": 2,  # the folder that `browser.download.dir` names
    "datareporting.policy.dataSubmissionEnabled": False,
    "general.smoothScroll": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "toolkit.telemetry.enabled": False,
}
_NOTE_FAULTS = """
    window.faults = [];
    addEventListener("error", (event) => faults.push(event.error?.stack ?? event.message));
    addEventListener("unhandledrejection", (event) => faults.push(`${event.reason}`));
    addEventListener("securitypolicyviolation", (event) => faults.push(event.blockedURI));
"""

Place = tuple[float, float]  # in pixels from the left and the top of the window


class MissingBrowserError(Exception):
    """A browser or its driver is not installed."""


def start_browser(name: str, downloads: Path) -> WebDriver:
    """Start one of `BROWSERS` without a window. `UNTRIMMED_CHROMIUM` may name that program."""
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    if name == "chromium":
        chromium = webdriver.ChromeOptions()
        chromium.binary_location = os.environ.get("UNTRIMMED_CHROMIUM") or _program("chromium")
        for flag in _CHROMIUM_FLAGS:
            chromium.add_argument(flag)
        chromium.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        return webdriver.Chrome(chromium, webdriver.ChromeService(_program("chromedriver")))
    firefox = webdriver.FirefoxOptions()
    firefox.binary_location = _program("firefox-esr", "firefox")
    firefox.add_argument("-headless")
    for key, value in {**_FIREFOX_PREFERENCES, "browser.download.dir": str(downloads)}.items():
        firefox.set_preference(key, value)
    return webdriver.Firefox(firefox, webdriver.FirefoxService(_program("geckodriver")))


def _program(*names: str) -> str:
    for name in names:
        if path := shutil.which(name):
            return path
    raise MissingBrowserError(f"there is no {names[0]} on the PATH")


def eventually(get: Callable[[], Any], what: str = "") -> Any:
    """Return a function's first result that is true. Raise a TimeoutError if none comes."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := get()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what or get}")
        time.sleep(0.02)
    return result


class Tab:
    """A tab of a browser, used with real key presses and mouse movements.

    Attributes:
        faults: The uncaught errors and refused requests of the pages that it has left.
    """

    def __init__(self, driver: WebDriver, downloads: Path) -> None:
        self._driver, self._downloads = driver, downloads
        self._handle = driver.current_window_handle
        self.faults: list[str] = []

    @property
    def driver(self) -> WebDriver:
        """The browser, with this tab in front."""
        if getattr(self._driver, "front_tab", None) is not self:
            self._driver.switch_to.window(self._handle)
            self._driver.front_tab = self  # type: ignore[attr-defined]
        return self._driver

    def another(self) -> "Tab":
        """Open a second tab, which shares this one's storage."""
        self.driver.switch_to.new_window("tab")
        self._driver.front_tab = None  # type: ignore[attr-defined]
        return Tab(self._driver, self._downloads)

    def resize(self, width: int, height: int) -> None:
        """Give the page this many pixels."""
        extra = self.evaluate("[outerWidth - innerWidth, outerHeight - innerHeight]")
        self.driver.set_window_size(width + extra[0], height + extra[1])

    def visit(self, address: str | Path) -> None:
        """Load an address or a file."""
        self.faults += self.evaluate("window.faults ?? []")
        self.driver.get(address.absolute().as_uri() if isinstance(address, Path) else address)
        self.driver.execute_script(_NOTE_FAULTS)

    def reload(self) -> None:
        """Load the same page again."""
        self.faults += self.evaluate("window.faults ?? []")
        self.driver.refresh()
        self.driver.execute_script(_NOTE_FAULTS)

    def evaluate(self, expression: str, *arguments: Any) -> Any:
        """Return the value of JavaScript, or of its promise. It knows `arguments[0]` and so on.

        In Firefox it sees `window`, but not what the page declares with `const` or `class`.
        """
        return self.driver.execute_script(f"return ({expression});", *arguments)

    def wait_for(self, expression: str, *arguments: Any) -> Any:
        """Return the value of JavaScript as soon as it is true."""
        return eventually(lambda: self.evaluate(expression, *arguments), expression)

    def texts(self, selector: str) -> list[str]:
        """Return the text of each visible element that a CSS selector finds."""
        visible = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
        texts = self.evaluate(f"{visible}.map((e) => e.innerText ?? e.textContent)", selector)
        return [" ".join(text.split()) for text in texts]

    def text(self, selector: str) -> str:
        """Return all the visible text that a CSS selector finds."""
        return " ".join(self.texts(selector))

    def wait_for_text(self, selector: str, text: str) -> None:
        """Wait until what a CSS selector finds shows this text, among other."""
        try:
            eventually(lambda: text in self.text(selector))
        except TimeoutError:
            raise TimeoutError(f"{selector} shows {self.text(selector)!r}, not {text!r}") from None

    def find(self, selector: str) -> WebElement:
        """Return the first element that a CSS selector finds, as soon as there is one."""
        eventually(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector), selector)
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def press(self, keys: str) -> None:
        """Press keys one after another, such as "a Space Shift+ArrowLeft Control+z"."""
        actions = ActionChains(self.driver, duration=0)
        for chord in keys.split():
            codes = [_key_code(name) for name in (chord.split("+") if chord != "+" else "+")]
            for code in codes:
                actions.key_down(code)
            for code in reversed(codes):
                actions.key_up(code)
        actions.perform()

    def type(self, text: str) -> None:
        """Type text into whatever has the focus."""
        ActionChains(self.driver, duration=0).send_keys(text).perform()

    def click(self, target: str | Place) -> None:
        """Click on what a CSS selector finds, or at a place."""
        if isinstance(target, str):
            self.find(target).click()
        else:
            self.drag(target)

    def double_click(self, selector: str) -> None:
        """Click twice in quick succession on what a CSS selector finds."""
        ActionChains(self.driver, duration=0).double_click(self.find(selector)).perform()

    def drag(self, start: Place, *way: Place, keys: str = "") -> None:
        """Press the mouse's button at a place, move through others, press any keys, and let go."""
        actions = ActionChains(self.driver, duration=0)
        mouse: Any = actions.w3c_actions.pointer_action
        mouse.move_to_location(round(start[0]), round(start[1])).pointer_down()
        for x, y in way:
            mouse.move_to_location(round(x), round(y))
        if keys:
            actions.perform()
            self.press(keys)
            actions = ActionChains(self.driver, duration=0)
        actions.release().perform()

    def download(self, selector: str) -> bytes:
        """Click on something, and return the file that the browser then saves."""
        self.click(selector)

        def finished() -> list[Path]:
            files = list(self._downloads.iterdir())
            is_done = all(file.suffix == ".csv" and file.stat().st_size for file in files)
            return files if is_done else []

        [file] = eventually(_unless_renamed(finished), "a download")
        content: bytes = file.read_bytes()
        file.unlink()
        return content


def _unless_renamed(look: Callable[[], list[Path]]) -> Callable[[], list[Path]]:
    """A browser renames a download when it is complete, perhaps while its folder is being read."""

    def look_safely() -> list[Path]:
        try:
            return look()
        except FileNotFoundError:
            return []

    return look_safely


def _key_code(name: str) -> str:
    if len(name) == 1:
        return name
    words = "".join(f"_{letter}" if letter.isupper() else letter for letter in name)
    code: str = getattr(Keys, words.strip("_").upper())
    return code
