import numpy as np
import pytest

from unflow.serve.json_writing import predictions


def as_tensorflow_serving_writes(value):
    text = f"{value:g}"
    text = text if np.float32(text) == value else f"{value:.9g}"
    return text if "." in text or "e" in text else text + ".0"


@pytest.mark.parametrize("digits", [3, 6, 7, 12])
def test_a_float_has_six_digits_if_they_read_back_and_nine_if_not(digits):
    rng = np.random.default_rng(digits)
    values = rng.uniform(-10, 10, (100, 200)).round(digits - 1) * 10.0 ** rng.integers(-7, 9, (100, 200))
    for row in values.astype(np.float32):
        texts = [as_tensorflow_serving_writes(value) for value in row.tolist()]
        assert predictions({"y": row}, in_rows=False).decode() == f'{{"outputs":[{",".join(texts)}]}}'


def test_scores_keep_their_nesting():
    scores = np.float32([[[1, np.nan]], [[0.5, -np.inf]]])
    assert predictions({"y": scores}, in_rows=True) == b'{"predictions":[[[1.0,NaN]],[[0.5,-Infinity]]]}'
