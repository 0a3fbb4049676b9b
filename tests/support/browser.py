"""Headless Chromium, driven through a pair of pipes. It opens only files, and has no network if the system allows."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess

from tests.support.targets import lacking

_FLAGS = [
    "--headless",
    "--no-sandbox",  # which cannot start as root, or in most containers
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-first-run",
    "--window-size=1500,1000",
]
_ALONE = ["unshare", "--map-root-user", "--net"]
_KEY_CODES = {"Tab": 9, "Enter": 13, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowRight": 39}


@contextlib.contextmanager
def browser(folder):
    if not shutil.which("chromium"):
        lacking("Chromium", "sudo apt-get install chromium")
    can_isolate = shutil.which("unshare") and not subprocess.run([*_ALONE, "true"], capture_output=True).returncode
    # It reads commands from descriptor 3, and answers on 4.
    line = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *_FLAGS, f"--user-data-dir={folder}"]
    with subprocess.Popen(
        [*(_ALONE if can_isolate else []), *line, "about:blank"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "HOME": str(folder)},
    ) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()


class Tab:
    def __init__(self, process):
        self._process, self._numbers, self._session = process, itertools.count(1), {}
        self._messages, self._events = self._read(), []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Log", "Runtime", "Network"):
            self.call(f"{domain}.enable")

    def _read(self):
        rest = b""
        while piece := self._process.stdout.read1():
            *whole, rest = (rest + piece).split(b"\0")
            yield from map(json.loads, whole)
        raise AssertionError("Chromium has stopped")

    def call(self, method, **parameters):
        request = {"id": next(self._numbers), "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := next(self._messages)).get("id") != request["id"]:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def events(self, *methods):
        """Since the page was opened."""
        return [each["params"] for each in self._events if each.get("method") in methods]

    def open(self, path):
        self._events.clear()
        self.call("Page.navigate", url=path.absolute().as_uri())
        while not self.events("Page.loadEventFired"):
            self._events.append(next(self._messages))

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def press(self, *keys):
        for key in keys:
            pressed = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key]}
            self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **pressed)
            self.call("Input.dispatchKeyEvent", type="keyUp", **pressed)
