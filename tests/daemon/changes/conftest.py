import pytest


@pytest.fixture
def repository(repository):
    """Its user has an identity, so work can land in it."""
    repository.git("config", "user.name", "The User")
    repository.git("config", "user.email", "user@example.com")
    return repository
