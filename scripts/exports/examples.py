"""Arguments for TensorFlow's functions, by namespace, pattern of the function's name, and parameter.

Arrays are fed. "*" stands for every required parameter without an entry, and "..." for further positional arguments.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from scripts.exports.checking import floats


@dataclass
class Converted:
    """A fed array that the graph turns into another kind of tensor."""

    array: Any
    convert: Callable[[Any], Any]


def sparse(array: Any) -> Converted:
    return Converted(array, tf.sparse.from_dense)


def ragged(array: Any) -> Converted:
    return Converted(array, lambda x: tf.RaggedTensor.from_tensor(x, [array.shape[1] - 1, *[2] * (len(array) - 1)]))


def encoded(format: str) -> Any:
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, format)
    return np.array(file.getvalue(), object)


MATRIX, OTHER, IDS = floats(3, 4), floats(3, 4, seed=1), np.int32([0, 0, 2])
SEQUENCE, IMAGE, VOLUME = floats(2, 8, 3), floats(2, 8, 8, 3), floats(2, 4, 4, 4, 3)
PIXELS = (floats(16, 24, 3) * 255).astype(np.uint8)
BOXES = np.sort(floats(6, 2, 2), 1).reshape(6, 4)
SQUARE = floats(2, 3, 3) @ floats(2, 3, 3).transpose(0, 2, 1) + np.eye(3, dtype=np.float32)
COMPLEX = (floats(2, 4, 4, 5) + 1j * floats(2, 4, 4, 5, seed=1)).astype(np.complex64)
TEXT = np.array([b" The cat", "déjà vu".encode(), b""], object)
LABELS, SPARSE = np.int64([[1, 1, 2], [2, 0, 0], [0, 1, 3]]), sparse(MATRIX * (OTHER > 0.4))
SAMPLED = {"weights": floats(9, 4), "biases": floats(9), "labels": LABELS[:, :1], "num_classes": 9}

NN = {
    "": {
        "*": MATRIX, "strides": 1, "stride": 2, "padding": "SAME", "ksize": 2, "block_size": 2, "axes": [0], "k": 2,
        "rate": 2, "num_true": 3, "num_sampled": 2, "unique": True, "range_max": 5, "true_classes": LABELS,
        "variance_epsilon": 0.1, "pooling_ratio": [1, 1.5, 1.5, 1], "data_format": "NHWC", "dilations": [1] * 4,
    },
    r".*(2d|pool|to_space|to_batch|to_depth|lrn|response|convolution|conv_transpose).*": {
        "*": IMAGE, "filters": floats(3, 3, 3, 3),
    },
    r".*1d.*": {"*": SEQUENCE, "filters": floats(3, 3, 3), "output_shape": [2, 8, 3]},
    r".*3d.*": {"*": VOLUME, "filters": floats(3, 3, 3, 3, 3), "output_shape": VOLUME.shape, "strides": [1] * 5},
    r".*conv(2d)?_transpose": {"output_shape": IMAGE.shape},
    r"depthwise.*|separable.*": {
        "strides": [1] * 4, "filter": floats(3, 3, 3, 1), "depthwise_filter": floats(3, 3, 3, 1),
        "pointwise_filter": floats(1, 1, 3, 2), "filter_sizes": [3, 3, 3, 1], "input_sizes": IMAGE.shape,
    },
    r"dilation2d|erosion2d": {"filters": floats(2, 2, 3), "strides": [1] * 4},
    r"fractional.*": {"seed": 4},
    r"pool": {"window_shape": [2, 2], "pooling_type": "MAX", "dilations": [2, 2]},
    r"depth_to_space": {"input": floats(2, 3, 3, 8)},
    r"space_to_batch": {"block_shape": [2, 2], "paddings": [[0, 0], [1, 1]]},
    r"with_space_to_batch": {"dilation_rate": [2, 2], "padding": "VALID", "op": lambda x, *_: x * 2},
    r"batch_norm_with.*": {"scale_after_normalization": True},
    r"bias_add": {"bias": floats(4)},
    r"normalize_moments": {"counts": 3.0},
    r"all_candidate_sampler": {"num_sampled": 4},
    r"dropout": {"rate": 0.5},
    r"ctc.*|collapse_repeated": {
        "inputs": floats(7, 3, 5), "logits": floats(7, 3, 5), "labels": LABELS.astype(np.int32), "seq_length": IDS + 1,
        "label_length": IDS + 1, "logit_length": IDS + 5, "sequence_length": IDS + 5,
    },
    r".*embedding_lookup.*": {
        "ids": IDS, "sp_ids": sparse(LABELS % 3), "sparse_ids": sparse(LABELS % 3), "sp_weights": None,
    },
    r"in_top_k|sparse_softmax.*": {"targets": IDS, "labels": IDS},
    r"sigmoid_cross.*": {"labels": MATRIX, "logits": OTHER},
    r"nce_loss|sampled_softmax_loss": SAMPLED,
    r"compute_accidental_hits": {"sampled_candidates": np.int64([1, 3])},
    r"fixed_unigram.*": {"unigrams": [1, 2, 3, 4, 5]},
}  # fmt: skip

IMAGES = {
    "": {
        "*": IMAGE, "delta": 0.2, "max_delta": 0.2, "contrast_factor": 1.5, "saturation_factor": 0.5, "lower": 0.5,
        "upper": 1.5, "jpeg_quality": 60, "min_jpeg_quality": 10, "max_jpeg_quality": 90, "central_fraction": 0.6,
        "boxes": BOXES, "scores": floats(6), "max_output_size": 4, "overlaps": floats(6, 6), "dtype": tf.uint8,
        "size": [5, 11], "offset_height": 1, "offset_width": 2, "target_height": 6, "target_width": 5, "max_val": 1.0,
        "contents": encoded("JPEG"), "crop_window": [1, 2, 9, 9], "seed": np.int32([1, 2]), "image_size": [9, 9, 3],
        "bounding_boxes": BOXES[None], "box_indices": np.int32([0, 1] * 3), "crop_size": [3, 4],
        "offsets": floats(2, 2),
    },
    **{f"decode_{name.lower()}": {"contents": encoded(name)} for name in ("BMP", "GIF", "PNG", "WebP")},
    r"encode.*|.*jpeg_quality": {"image": PIXELS},
    r"extract_patches": {"sizes": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "rates": [1] * 4, "padding": "SAME"},
    r"extract_glimpse": {"noise": "zero"},
    r"combined.*": {
        "boxes": BOXES[None, :, None], "scores": floats(1, 6, 2), "max_output_size_per_class": 2, "max_total_size": 3,
    },
    r"draw.*": {"boxes": BOXES.reshape(2, 3, 4), "colors": floats(2, 4)},
    r"grayscale_to_rgb": {"images": IMAGE[..., :1]},
    r"pad_to.*": {"target_height": 11, "target_width": 12},
    r".*random_crop": {"size": [2, 4, 4, 3]},
    r"stateless_random_saturation": {"seed": np.int32([1, 2])},
    r"psnr|ssim.*": {
        "b": IMAGE[::-1], "img1": floats(1, 48, 48, 1), "img2": floats(1, 48, 48, 1) ** 2, "filter_size": 3,
    },
}  # fmt: skip

SIGNAL = {
    "": {"*": floats(2, 4, 4, 16), "frame_length": 8, "frame_step": 4, "window_length": np.array(8, np.int32)},
    r"(i?fft|irfft)(\dd|nd)?|inverse_stft": {"*": COMPLEX},
}

MATH = {
    "": {
        "*": MATRIX, "y": OTHER, "x2": OTHER, "segment_ids": IDS, "num_segments": 4, "k": 2, "targets": IDS,
        "inputs": [MATRIX, OTHER], "coeffs": [MATRIX, OTHER], "scalar": 2.0, "dim": 2, "num_results": 4, "arr": IDS,
    },
    r"logical.*|reduce_a(ll|ny)": {"*": MATRIX > 0.5, "y": OTHER > 0.5},
    r"acosh|zeta": {"x": MATRIX + 1},
    r"polygamma": {"a": np.round(OTHER * 3)},
    r"invert_permutation": {"x": np.int32([2, 0, 1])},
    r"confusion_matrix": {"labels": IDS, "predictions": IDS[::-1]},
    r"angle|conj|imag|real": {"*": COMPLEX},
}  # fmt: skip

LINALG = {
    "": {
        "*": SQUARE, "num_lower": 1, "num_upper": 0, "diagonal": floats(2, 3), "num_rows": 3,
        "perm": np.int32([[1, 0, 2]] * 2),
    },
    r"tensordot": {"axes": [[2], [1]]},
    r"einsum": {"equation": "bij,bkj->bik", "...": [SQUARE, SQUARE]},
    r"global_norm": {"t_list": [SQUARE, MATRIX]},
    r"matvec": {"b": floats(2, 3)},
    r"eigh_tridiagonal": {"alpha": floats(4), "beta": floats(3)},
    r"logm": {"input": SQUARE.astype(np.complex64)},
    r"tensor_diag_part": {"input": SQUARE[0]},
}  # fmt: skip

STRINGS = {
    "": {
        "*": TEXT, "num_buckets": 11, "key": [1, 2], "input_encoding": "UTF-8", "output_encoding": "UTF-16-BE",
        "ngram_width": 2, "pattern": r".*(a)t?", "rewrite": r"<\1>", "pos": 0, "len": 3, "segment_ids": IDS,
        "num_segments": 3, "template": "{} and more",
    },
    r"as_string|format": {"*": MATRIX},
    r"unicode_script|unicode_encode": {"input": np.int32([[65, 1041, 20013]])},
    r"join": {"inputs": [TEXT, TEXT]},
    r"to_number": {"input": np.array([b"1.5", b"-2e3"], object)},
}  # fmt: skip

SPARSES = {
    "": {
        "*": SPARSE, "data": MATRIX, "indices": IDS, "segment_ids": IDS, "axis": 1, "sp_inputs": [SPARSE, SPARSE],
        "inputs": [sparse(LABELS), sparse(LABELS.T)], "num_rows": 3, "default_value": 1.0, "tensor": MATRIX,
        "shape": [2, -1], "start": [1, 1], "size": [2, 2], "vocab_size": 5,
    },
    r"bincount|to_indicator": {"*": sparse(LABELS)},
    r"map_values": {"op": tf.square, "...": [SPARSE]},
    r"retain": {"to_retain": MATRIX[OTHER > 0.4] > 0.5},
    r"sparse_dense_matmul": {"b": OTHER.T},
    r"split": {"sp_input": SPARSE, "num_split": 2, "axis": 1},
    r"reduce.*": {"axis": 1},
    r"mask": {"a": Converted(MATRIX, lambda x: tf.IndexedSlices(x, tf.constant([0, 2, 5]))), "mask_indices": [2]},
    r"sampled_addmm": {
        "indices": LABELS[:, :2], "values": floats(3), "dense_shape": [3, 3], "mat1": MATRIX, "mat2": OTHER.T,
    },
}  # fmt: skip

RAGGED = {
    "": {
        "*": ragged(MATRIX), "mask": ragged(OTHER > 0.5), "inputs": [ragged(LABELS), ragged(LABELS.T)],
        "partitions": IDS,
        "num_partitions": 3, "values": [ragged(MATRIX), ragged(OTHER)], "starts": IDS, "splits": IDS,
        "segment_ids": IDS,
    },
    r"constant": {"pylist": [[1], [2, 3]]},
    r"map_flat_values": {"op": tf.square, "...": [ragged(MATRIX)]},
}  # fmt: skip

EXAMPLES: dict[str, Any] = {
    "nn": NN, "image": IMAGES, "signal": SIGNAL, "math": MATH, "linalg": LINALG, "strings": STRINGS, "sparse": SPARSES,
    "ragged": RAGGED,
}  # fmt: skip
