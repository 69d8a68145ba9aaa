import pytest
from hypothesis import HealthCheck, settings

import tinygrad_mlp as tm

collect_ignore = ["programs/in_torch.py"]  # the search for doctests would import PyTorch

# `pytest --hypothesis-profile=thorough` searches afresh, and for much longer.
_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=20, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=500, **_COMMON)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    tm.manual_seed(0)
