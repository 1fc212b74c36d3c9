# Transcribe a recording
#
# Drop a recording of any length onto the page, and Whisper tiny (a
# download of 154 MB) writes down what is said, and when.
import os
import re
import sys

from brazier import playground as play
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

SOUNDS = r"(?i)\.(wav|mp3|m4a|aac|flac|ogg|oga|opus|webm|mp4)$"
files = sorted(name for name in os.listdir() if re.search(SOUNDS, name))
if not files:
    print("Drop a recording onto this page, and run again.")
    sys.exit()


def minutes(seconds: float) -> str:
    return f"{seconds // 60:.0f}:{seconds % 60:04.1f}"


name = "openai/whisper-tiny"
print(f"Loading {name}: 154 MB, once")
processor = AutoProcessor.from_pretrained(name)
model = AutoModelForSpeechSeq2Seq.from_pretrained(
    name, device_map=play.current_device()
)
for file in files:
    sound = play.read_audio(file)
    print(f"\n{file}, {minutes(len(sound) / 16_000)} long")
    inputs = processor(sound, truncation=False).to(model.device)
    heard = model.generate(**inputs, return_timestamps=True, return_segments=True)
    for segment in heard["segments"][0]:
        said = processor.decode(segment["tokens"], skip_special_tokens=True)
        print(minutes(segment["start"]), said.strip())
