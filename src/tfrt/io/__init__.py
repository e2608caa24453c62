"""Record files and tf.Examples, with the names and meanings of tf.io."""

from tfrt.io.paths import glob

__all__ = ["glob"]
