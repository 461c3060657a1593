"""Import this before TensorFlow to get Keras 2, which from TensorFlow 2.16 is `tf_keras`."""

import importlib.util
import os

# Earlier releases fail to import Keras when this is set and the package is absent.
os.environ["TF_USE_LEGACY_KERAS"] = "1" if importlib.util.find_spec("tf_keras") else "0"
