import pytest

from tests.support.oauth import Browser

CALLGATE = "http://callgate.test"


@pytest.fixture
def browser_of(rig):
    def browser_of(name):
        browser = Browser(mounts={CALLGATE: rig.transport}, base_url=CALLGATE)
        if name:
            browser.submit(browser.get("/console/sign-in"), key=f"{name}-key")
        return browser

    return browser_of
