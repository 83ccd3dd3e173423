import pytest

from tests.llm.kit import MODELS


@pytest.fixture(params=list(MODELS))
def wire(request):
    return request.param
