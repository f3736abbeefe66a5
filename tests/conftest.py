import os

# No client may look for a metadata server, and no test may reach a real provider with a real key.
os.environ["NO_GCE_CHECK"] = "true"
for variable in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"):
    os.environ.pop(variable, None)

pytest_plugins = ["tests.support.provider_fixtures", "tests.support.servers"]
