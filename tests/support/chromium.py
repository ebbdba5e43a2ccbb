"""Finds a browser: on PATH, else Playwright's own. As a program, it fails if there is none that starts."""

import shutil
import sys

from playwright.sync_api import Error, sync_playwright

# The headless shell is Chromium without its own windows and services, as Playwright would download it. It costs less.
NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
QUIET = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def launch(playwright):
    on_path = next(filter(None, map(shutil.which, NAMES)), None)
    return playwright.chromium.launch(executable_path=on_path, args=QUIET)


if __name__ == "__main__":
    with sync_playwright() as playwright:
        try:
            launch(playwright).close()
        except Error as error:
            sys.exit(f"No browser starts yet: {error.message.splitlines()[0]}")
