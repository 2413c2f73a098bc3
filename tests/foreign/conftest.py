import pytest

from engines import load


@pytest.fixture
def source(request):
    return load(request.param)
