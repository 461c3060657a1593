import os

os.environ["USE_TF"] = "0"  # Beside Keras 3, transformers could not import its `Trainer`.
