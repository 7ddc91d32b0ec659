import os
from typing import Any

import numpy as np
import pytest


@pytest.fixture
def reference() -> Any:
    return np.load(os.path.join(os.environ["RULEGEN_FIXTURE_REFERENCE"], "data.npz"))
