"""Each job ends by noting a digest of its weights. Watching must not change it."""

import hashlib
import os

import numpy as np


def note_result(arrays):
    content = b"".join(np.asarray(each).tobytes() for each in arrays)
    with open(os.environ["RESULTS"], "a") as file:
        print(hashlib.sha256(content).hexdigest(), file=file)
