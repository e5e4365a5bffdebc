import pytest
import tiny_models


@pytest.fixture(scope="session")
def tiny_model():
    """Gives the folder of one of `tiny_models.TINY_MODELS` by name."""
    return tiny_models.tiny_model
