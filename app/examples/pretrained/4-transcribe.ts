// Transcribe a recording
//
// Drop a recording of any length onto the page, and Whisper tiny (a
// download of 154 MB) writes down what is said, and when.
import * as models from "brazier/models";
import * as play from "brazier/playground";

const SOUNDS = /\.(wav|mp3|m4a|aac|flac|ogg|oga|opus|webm|mp4)$/i;

const minutes = (seconds: number): string =>
  `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(1).padStart(4, "0")}`;

async function transcribe(files: string[]): Promise<void> {
  const name = "openai/whisper-tiny";
  console.log(`Loading ${name}: 154 MB, once`);
  const tokenizer = await models.AutoTokenizer.from_pretrained(name);
  const model = await models.AutoModelForSpeechSeq2Seq.from_pretrained(name);
  for (const file of files) {
    const sound = await play.readAudio(file);
    console.log(`\n${file}, ${minutes(sound.size(0) / 16_000)} long`);
    // It hears 30 s at a time, so a shorter recording is padded.
    const n_samples = Math.max(sound.size(0), 30 * 16_000);
    const features = models.audio.log_mel_spectrogram(sound, { n_samples });
    const { segments = [] } = await model.generate({
      input_features: features.unsqueeze(0),
      return_timestamps: true,
      return_segments: true,
    });
    for (const { start, tokens } of segments[0]) {
      const said = tokenizer.decode(tokens, { skip_special_tokens: true });
      console.log(minutes(start), said.trim());
    }
  }
}

const files = play.listFiles().filter((name) => SOUNDS.test(name));
if (files.length > 0) await transcribe(files);
else console.log("Drop a recording onto this page, and run again.");
