// Whisper
//
// Teach a small Whisper to write down the notes of a tune from its
// log-mel spectrogram.
//
// The model's source is in whisper.ts: edit it, and run again.
import * as torch from "brazier";
import { WhisperForConditionalGeneration } from "brazier/models";
import * as models from "brazier/models";
import * as play from "brazier/playground";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
const batch = play.bySize({ tiny: 2, small: 16, large: 64 });
const model = new WhisperForConditionalGeneration({
  vocab_size: 10,
  num_mel_bins: 20,
  max_source_positions: 12,
  max_target_positions: 8,
  d_model: 36,
  encoder_layers: 1,
  encoder_ffn_dim: 64,
  decoder_layers: 1,
  decoder_ffn_dim: 64,
  pad_token_id: 0,
  eos_token_id: 0,
  decoder_start_token_id: 1,
});

// Three notes of 80 ms at 16 kHz. Note n has a pitch of 300n Hz.
const tunes = (count: number): torch.Tensor =>
  torch.randint(2, 10, [count, 3]);
function hear(notes: torch.Tensor): torch.Tensor {
  const phase = torch.arange(1280).mul((2 * Math.PI * 300) / 16_000);
  const sound = notes.unsqueeze(2).mul(phase).sin().flatten(1);
  return models.audio.log_mel_spectrogram(sound, 20, null);
}

function loss_of_batch(): torch.Tensor {
  const labels = tunes(batch);
  return model(hear(labels), { labels }).loss as torch.Tensor;
}

const steps = play.bySize({ tiny: 1, small: 300, large: 300 });
await train(model, loss_of_batch, { steps, lr: 3e-3 });

const tune = tunes(1);
const heard = await model.generate(hear(tune), { max_new_tokens: 3 });
play.heatmap("Log-mel spectrogram", hear(tune).get(0));
console.log("played:", await tune.get(0).tolist());
console.log("heard:", await heard.get(0).tolist());
