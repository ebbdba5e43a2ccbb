"""What a visitor has recorded. Only PCM in WAV is taken: its length can be measured, and needn't be believed."""

import io
import wave

from retinue.core.problems import Code, refusal

MAX_SECONDS = 60
MAX_BYTES = 2 * 1024 * 1024


def checked_recording(sent: bytes) -> tuple[bytes, float]:
    """The samples that were measured, in a new file, and their seconds. Whatever else the sent one held is left out."""
    if len(sent) > MAX_BYTES:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for a recording is {MAX_BYTES // 2**20} MiB.")
    try:
        with wave.open(io.BytesIO(sent)) as source:
            channels = source.getnchannels()
            width = source.getsampwidth()
            rate = source.getframerate()
            samples = source.readframes(MAX_BYTES)
    except (wave.Error, EOFError, RuntimeError):  # The last is for a chunk that ends past the file.
        raise refusal(Code.INVALID, "Send a recording as PCM in a WAV file.") from None
    if not (samples and channels <= 2 and width <= 4 and 8_000 <= rate <= 192_000):
        raise refusal(Code.INVALID, "A recording needs some sound, in one or two channels, at 8 to 192 kHz.")
    if len(samples) > MAX_SECONDS * rate * channels * width:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for a recording is {MAX_SECONDS} seconds.")
    file = io.BytesIO()
    with wave.open(file, "wb") as copy:
        copy.setparams((channels, width, rate, 0, "NONE", ""))
        copy.writeframes(samples)
    return file.getvalue(), len(samples) / (rate * channels * width)
