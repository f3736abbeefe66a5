import pytest

from tests.support.provider_server_client import running_provider


@pytest.fixture(scope="session")
def provider_server():
    with running_provider() as server:
        yield server


@pytest.fixture
def provider(provider_server, monkeypatch):
    """A clean provider server. Both SDKs reach it, here and in subprocesses."""
    provider_server.reset()
    for variable, value in provider_server.env.items():
        monkeypatch.setenv(variable, value)
    return provider_server
