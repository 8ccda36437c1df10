"""Save what eager torch gives for the sources in this folder, and for which inputs."""

import numpy as np
from parts import PARTS
from steps.check import eager

parts = [make() for make in PARTS.values()]
np.savez("inputs.npz", **{name: value.numpy() for name, value in parts[0].inputs.items()})
np.savez("expected.npz", *eager(parts))
