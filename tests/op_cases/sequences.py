"""Audio, fused recurrent cells and beam search."""

import io
import wave

import numpy as np
from support import randoms as f

from op_cases import case, i


def wav(width=2):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, width, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(range(0, 240, 10)))
    return np.array(file.getvalue(), object)


CELL = f(2, 3, seed=1) * 3, f(2, 3, seed=2), f(7, 12), f(3), f(3, seed=1), f(3, seed=2), f(12)
CELL_OPTIONS = [{}, {"use_peephole": True, "cell_clip": 0.5, "forget_bias": 0.0}, {"cell_clip": -1.0}]

ACCEPTED = [
    *(case("DecodeWav", wav(), desired_channels=c, desired_samples=n) for c, n in ((-1, -1), (1, 2), (3, 9))),
    case("EncodeWav", f(9, 2), i(16000)),
    case("AudioSpectrogram", f(50, 2), window_size=12, stride=5),
    case("AudioSpectrogram", f(50, 1), window_size=16, stride=20, magnitude_squared=True),
    case("AudioSpectrogram", f(5, 1), window_size=16, stride=2),
    case("Mfcc", f(2, 3, 257) ** 2, i(16000)),
    case("Mfcc", f(1, 3, 33) ** 2, i(8000), lower_frequency_limit=0.0, dct_coefficient_count=40),
    *(case("LSTMBlockCell", f(2, 4), *CELL, **options) for options in CELL_OPTIONS),
    *(case("BlockLSTM", i(5, np.int64), f(5, 2, 4), *CELL, **options) for options in CELL_OPTIONS),
    case("BlockLSTM", i(3, np.int64), f(5, 2, 4), *CELL, compared=slice(1, None, 5)),
    *(
        case(
            "CTCBeamSearchDecoder",
            f(20, 4, 5, seed=width) * 2,
            i([20, 3, 11, 19]),
            beam_width=width,
            top_paths=min(width, 3),
            merge_repeated=merges,
        )
        for width in (1, 2, 3, 5, 10, 100)
        for merges in (False, True)
    ),
    case("CTCBeamSearchDecoder", f(2, 1, 3), i([0]), beam_width=2, top_paths=1),
]

REFUSED = [
    case("DecodeWav", wav(1)),
    case("DecodeWav", np.array(wav().item()[:-3], object)),
    case("EncodeWav", f(9), i(16000)),
    case("AudioSpectrogram", f(50, 2), window_size=1, stride=5),
    case("Mfcc", f(1, 3, 33) ** 2, i(8000), dct_coefficient_count=41),
    case("LSTMBlockCell", f(2, 5), *CELL),
    case("CTCBeamSearchDecoder", f(2, 1, 3), i([0]), beam_width=2, top_paths=2),
    case("CTCBeamSearchDecoder", f(2, 1, 3), i([3]), beam_width=2, top_paths=1),
]
