from tests.bench.conftest import desk  # noqa: F401
