import pytest


@pytest.fixture
def device(request):
    """The device that a test is parametrised with, where "vulkan" stands for the `gpu` fixture's."""
    return request.getfixturevalue("gpu") if request.param == "vulkan" else request.param
