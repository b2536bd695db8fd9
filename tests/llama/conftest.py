"""Fixtures of the tests that run inside llama.cpp."""

import functools

import pytest

from tests.llama import models


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """Gives the GGUF of a family in models.FAMILIES, written on first use."""
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def path(family="llama"):
        return models.FAMILIES[family]().save(folder / f"{family}.gguf")

    return path
