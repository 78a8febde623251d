"""Writes the table behind the UnicodeScript op from the installed TensorFlow: where each run of one script starts."""

import numpy as np
import tensorflow as tf

from unflow.kernels.unicode import LAST_CODE_POINT, SCRIPTS

scripts = tf.strings.unicode_script(tf.range(LAST_CODE_POINT + 2)).numpy()
starts = np.flatnonzero(np.diff(scripts, prepend=-2))
np.save(SCRIPTS, np.stack([starts, scripts[starts]]).astype(np.int32))
